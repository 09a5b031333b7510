"""Reduces a failing case to a small one, and writes that as a script."""
