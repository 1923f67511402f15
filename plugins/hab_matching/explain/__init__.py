"""Why an answer missed a gold trial. Every cause is defined in `causes`, and reports show whatever it names."""
