"""Screens clinical trials for a patient."""
