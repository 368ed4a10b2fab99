"""The models that are blended, one to a file."""
