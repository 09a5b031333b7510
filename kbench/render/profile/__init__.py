"""Shows what `kbench profile` found: in the terminal, as JSON, and as a trace."""

from .documents import as_json, as_trace, is_trace
from .terminal import print_profiles

__all__ = ["as_json", "as_trace", "is_trace", "print_profiles"]
