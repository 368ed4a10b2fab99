"""What it takes to write up a least-squares fit: named terms, errors, tests and diagnostics."""
