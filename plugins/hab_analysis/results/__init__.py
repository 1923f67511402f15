"""Statistics, summaries and attempt details that reports and the viewer share."""
