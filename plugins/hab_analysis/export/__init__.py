"""`hab export`: training datasets from run records."""
