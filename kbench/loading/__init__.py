"""Finds and imports the user's files, and traces errors back to them.

In: the paths and names of `--cases`, `--impl` and `[tool.kbench]`. Out: checked paths (`paths.py`, `config.py`),
modules and functions (`importing.py`), and the user's line for an exception (`tracebacks.py`). The other modules
control and record which version of those files a process has loaded.
"""
