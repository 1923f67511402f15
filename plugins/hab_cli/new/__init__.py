"""`hab new`: a working plugin package to start from."""
