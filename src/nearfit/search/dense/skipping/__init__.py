"""Euclidean and cosine search that skips most rows, and most columns of the rest."""
