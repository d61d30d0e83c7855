"""Seeds and dictionaries for the fuzz targets. It needs only the standard library, so it starts at once."""
