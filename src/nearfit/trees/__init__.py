"""Decision trees as plain arrays, and their training by scikit-learn."""
