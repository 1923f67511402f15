"""`hab demo`: a first run that needs no key."""
