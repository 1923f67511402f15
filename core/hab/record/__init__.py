"""The run record: its ledger, journals and trajectories, what is stored beside them, and queries over them."""
