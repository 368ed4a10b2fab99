"""The converter from format 1. Nothing else knows of that format."""
