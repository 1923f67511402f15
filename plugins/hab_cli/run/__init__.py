"""`hab run` and `hab resume`, and the same from Python."""
