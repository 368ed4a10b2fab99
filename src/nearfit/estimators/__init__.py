"""Thin scikit-learn shells: validate, call, store."""
