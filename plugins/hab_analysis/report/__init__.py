"""`hab report`, `compare`, `explain` and `show`."""
