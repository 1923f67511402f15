"""Files that are copied into tasks."""
