"""A folder as a source: your own patients or a judged collection, with records from ClinicalTrials.gov."""
