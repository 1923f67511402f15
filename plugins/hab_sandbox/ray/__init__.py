"""`--sandbox ray`: each attempt's bubblewrap sandbox starts on a node of a Ray cluster."""
