"""The release of kbench."""

__version__ = "0.1.0"
