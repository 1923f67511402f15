"""The harness `criteria`, which judges each criterion of each candidate trial."""
