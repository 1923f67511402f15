"""The suite `ehr-quality`: find the errors that were planted in tables of MIMIC-IV."""
