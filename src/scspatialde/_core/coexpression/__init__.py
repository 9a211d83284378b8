"""Co-expression networks: Smoothie, WGCNA, hdWGCNA and SpaceX."""
