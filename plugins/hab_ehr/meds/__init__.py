"""The suite `ehr-meds`: convert raw tables to the MEDS standard, under requirements that a seed varies."""
