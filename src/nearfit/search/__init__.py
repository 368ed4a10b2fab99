"""Exact nearest-neighbour indexes and metrics. Knows no labels."""
