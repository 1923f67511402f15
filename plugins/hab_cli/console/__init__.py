"""A run at a terminal, for every command that makes attempts: progress, signals and exit statuses."""
