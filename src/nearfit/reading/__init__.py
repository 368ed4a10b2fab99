"""Files to typed tables and arrays, and predictions back to files."""
