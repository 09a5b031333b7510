"""Rows and listings as a person reads them. Nothing here imports torch."""
