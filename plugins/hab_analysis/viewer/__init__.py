"""`hab view`: results and trajectories in a browser."""
