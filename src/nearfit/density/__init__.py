"""Kernel density estimates, exact to rounding."""
