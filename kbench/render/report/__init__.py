"""Renders `kbench report`. In: a `History` for each machine. Out: text in the terminal, or one HTML page."""
