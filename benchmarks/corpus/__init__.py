"""Counts kbench's false alarms on published kernels, and its catches on mutants of them."""
