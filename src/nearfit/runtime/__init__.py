"""Compiling, threads, progress and files: what every layer shares."""
