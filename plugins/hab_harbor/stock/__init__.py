"""Harbor's built-in ("stock") agents as harnesses."""
