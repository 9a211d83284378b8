"""The two-part count model with a Markov random field on the tissue network."""
