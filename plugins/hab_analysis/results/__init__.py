"""What reports and the viewer both make of runs: statistics, summaries, and one attempt as a reader follows it."""
