"""Reading the files of a cohort: its patients, their judgments and the trial records."""
