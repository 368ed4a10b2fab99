"""From raw data to a blended, honestly scored model."""
