"""Prints a run or a comparison in the format that was asked for."""

import importlib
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
    print_out(importlib.import_module(f".run.{format_}", __package__).render(run, every_row))


def publish_comparison(comparison: "Comparison", format_: str, every_row: bool) -> None:
    """In a GitHub workflow, also to the job's summary."""
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        _append_summary(comparison, Path(summary))
    print_out(importlib.import_module(f".comparison.{format_}", __package__).render(comparison, every_row))


def print_out(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:  # `| head` must not change the exit status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _append_summary(comparison: "Comparison", path: Path) -> None:
    from .comparison import markdown

    try:
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + markdown.render(comparison, every_row=False))  # GitHub drops a summary of over 1 MiB
    except OSError as error:
        print(f"kbench: cannot append to {one_line(str(path))}: {error.strerror}", file=sys.stderr)
