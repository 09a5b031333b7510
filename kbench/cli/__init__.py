"""The command line. Commands import what they need when they run, so that --help is instant."""

import io
import sys
from typing import Annotated

import typer

from ..model.errors import UsageError, mentions_full_disk
from ..model.text import one_line
from ..model.version import __version__
from .compare import compare
from .env import env
from .gate import gate
from .inspect import inspect
from .listing import list_
from .merge import merge
from .report import report
from .run import run
from .sanitize import SETTINGS, sanitize

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich for the help would double its time
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("run")(run)
app.command("compare")(compare)
app.command("gate")(gate)
app.command("report")(report)
app.command("merge")(merge)
app.command("inspect")(inspect)
app.command("sanitize", context_settings=SETTINGS)(sanitize)
app.command("list")(list_)
app.command("env")(env)


@app.callback(invoke_without_command=True, epilog="Start with: kbench run sub --dtype bf16")
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Check compute kernels against torch, and time the ones that are right."""
    if version or context.invoked_subcommand is None:
        print(f"kbench {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        status = app(prog_name="kbench", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except Exception as error:
        # typer's usage errors have no public base class in all of the versions that we support.
        is_plain = isinstance(error, UsageError) or (isinstance(error, OSError) and mentions_full_disk(str(error)))
        describe = error.__str__ if is_plain else getattr(error, "format_message", None)
        if describe is None:
            raise
        print(f"kbench: {one_line(describe())}", file=sys.stderr)
        status = 2
    sys.exit(status)
