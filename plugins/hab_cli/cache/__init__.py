"""`hab cache`."""
