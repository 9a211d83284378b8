"""DEGman: tests of any change in the distribution of a gene's counts."""
