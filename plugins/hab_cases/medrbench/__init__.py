"""The suite `medrbench`: diagnosis and treatment planning from case reports. Its sample is model-written."""
