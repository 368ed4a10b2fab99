"""Search among dense vectors: cheap screens with proven bounds, confirmed in float64."""
