"""A comparison, in the format that was asked for."""

import importlib
import os
import sys
from pathlib import Path

from ...compare.verdicts import Comparison
from ...errors import unknown
from ...text import one_line

FORMATS = ("table", "markdown", "json", "junit")
_ALIASES = {"md": "markdown", "xml": "junit"}


def parse_format(text: str) -> str:
    if text.lower() not in FORMATS:
        raise unknown("format", text, FORMATS, _ALIASES)
    return text.lower()


def publish(comparison: Comparison, format_: str, every_row: bool) -> None:
    """To stdout, and in a GitHub workflow also to the job's summary."""
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _append_summary(comparison, Path(summary))
    try:
        importlib.import_module(f".{format_}", __name__).write(comparison, sys.stdout, every_row)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` must not change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _append_summary(comparison: Comparison, path: Path) -> None:
    from . import markdown

    try:
        with path.open("a", encoding="utf-8") as file:
            file.write("\n")
            markdown.write(comparison, file, every_row=False)  # GitHub drops a summary of over 1 MiB
    except OSError as error:
        print(f"kbench: cannot append to {one_line(str(path))}: {error.strerror}", file=sys.stderr)
