"""Renders a comparison of two runs. In: a `Comparison`. Out: its text in each `--format`."""
