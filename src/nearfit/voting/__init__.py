"""From neighbours to predictions, on plain arrays."""
