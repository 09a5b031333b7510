"""Finds and imports the user's files."""
