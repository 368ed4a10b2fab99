"""Held-out scoring of k, kernels, smoothing, alpha and column weights."""
