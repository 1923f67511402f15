"""The agent's part of an attempt: its harness, clock, limits and sandbox log, and how it ended."""
