"""What differs between two attempts, for `hab show` and the viewer's side by side."""
