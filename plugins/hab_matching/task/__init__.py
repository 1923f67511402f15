"""Trial matching's published index, its instruction and its verifier."""
