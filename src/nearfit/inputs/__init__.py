"""Readers and encoders for tables, images and text."""
