"""Auto-MD's format checker, scorers and verifier. They run inside tasks, so they use only the standard library."""
