"""The command line.

In: the arguments. Out: printed results and an exit status. A command parses its options, calls `runs`, `gate`,
`compare` or `results`, and prints with `render`. It imports those only when it runs, so that --help is instant.
"""

import io
import sys
from typing import Annotated

import typer

from ..model.errors import UsageError, mentions_full_disk
from ..model.text import one_line
from ..model.version import __version__
from .compare import GateCommand, compare, gate
from .listing import env, list_
from .profile import profile
from .result_files import merge, report
from .run import inspect, run
from .sanitize import sanitize

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich for the help would double its time
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("run")(run)
app.command("compare")(compare)
app.command("gate", cls=GateCommand)(gate)
app.command("profile")(profile)
app.command("report")(report)
app.command("merge")(merge)
app.command("inspect")(inspect)
# Whatever follows the script or the module is an argument of that program.
app.command("sanitize", context_settings={"allow_interspersed_args": False})(sanitize)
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
    """Runs the command in `sys.argv` and exits. An error that the user can fix is one line, with exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        status = app(prog_name="kbench", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except Exception as error:
        message = _usage_message(error)
        if message is None:
            raise
        print(f"kbench: {one_line(message)}", file=sys.stderr)
        status = 2
    sys.exit(status)


def _usage_message(error: Exception) -> str | None:
    """Returns the message of an error that the user can fix, or None for one that is a bug and needs a traceback."""
    if isinstance(error, UsageError) or (isinstance(error, OSError) and mentions_full_disk(str(error))):
        return str(error)
    # typer's usage errors have no public base class in all of the versions that we support.
    if hasattr(error, "format_message"):
        return str(error.format_message())
    return None
