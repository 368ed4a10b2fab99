"""Folds, losses and the choice among candidates."""
