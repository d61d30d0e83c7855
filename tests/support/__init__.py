"""Models, pictures and references that the tests and the benchmark generate."""
