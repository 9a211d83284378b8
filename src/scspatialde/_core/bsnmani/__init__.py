"""BSNMani: subjects' networks as sums of shared subnetworks, whose loadings predict an outcome."""
