"""Search among strings, series and graphs."""
