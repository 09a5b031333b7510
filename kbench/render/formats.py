"""Prints a run or a comparison in the format that was asked for."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..model.errors import unknown
from ..model.text import one_line

if TYPE_CHECKING:
    from ..compare.verdicts import Comparison
    from ..runs.session import Run

FORMATS = ("table", "markdown", "json", "junit")
_ALIASES = {"md": "markdown", "xml": "junit"}


def parse_format(text: str) -> str:
    if text.lower() not in FORMATS:
        raise unknown("format", text, FORMATS, _ALIASES)
    return text.lower()


def publish_run(run: "Run", format_: str, every_row: bool) -> None:
    """Prints a run on stdout."""
    from .run.formats import RENDERERS  # imports runs/, which `kbench compare` does not need

    print_out(RENDERERS[format_](run, every_row))


def publish_comparison(comparison: "Comparison", format_: str, every_row: bool) -> None:
    """Prints a comparison on stdout. In a GitHub workflow, it also appends Markdown to the job's summary."""
    from .comparison.formats import RENDERERS, as_markdown  # imports compare/, which `kbench run` does not need

    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _append_summary(Path(summary), as_markdown(comparison, every_row=False))  # GitHub drops one of over 1 MiB
    print_out(RENDERERS[format_](comparison, every_row))


def print_out(text: str) -> None:
    """Writes text to stdout, and ignores a closed pipe, so that `| head` does not change the exit status."""
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _append_summary(path: Path, text: str) -> None:
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + text)
    except OSError as error:
        print(f"kbench: cannot append to {one_line(str(path))}: {error.strerror}", file=sys.stderr)
