"""Least squares and ridge, on plain arrays."""
