"""The suite `encounters`: question, examine and test a simulated patient. Its sample is model-written."""
