"""Columns, text and images to features."""
