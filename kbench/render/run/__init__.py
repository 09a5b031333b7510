"""A run, in each format."""
