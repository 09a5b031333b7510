"""Renders a run. In: a `Run`. Out: its text in each `--format` (`formats.py`), and its last lines (`wording.py`)."""
