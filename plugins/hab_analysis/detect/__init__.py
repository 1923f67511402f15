"""`hab detect` and `hab score-detector`: running error detectors on transcripts, and scoring them."""
