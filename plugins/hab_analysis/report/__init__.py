"""The terminal output of `hab report`, `compare`, `explain`, `show` and `rescore`."""
