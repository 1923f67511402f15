"""Taking checkpoints of a sandbox's files, and restoring them. `hab.record.checkpoints` has their format."""
