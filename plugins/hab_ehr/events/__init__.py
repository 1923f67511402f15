"""The suite `ehr-events`: predict an outcome from each patient's events up to a time."""
