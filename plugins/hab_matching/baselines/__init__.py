"""Baseline harnesses that need no model: `nop`, `random` and `bm25`."""
