"""Saved runs, in the terminal or as a page."""
