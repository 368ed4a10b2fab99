"""Typed tables in memory, and the rules that turn written cells into them. Nothing here needs polars."""
