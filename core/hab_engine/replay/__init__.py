"""Replay: giving a real harness an earlier attempt's recorded replies, so that it rebuilds that attempt's state."""
