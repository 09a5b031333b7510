"""`kbench run` and `kbench inspect`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from ..model.errors import UsageError
from ..model.options import INSPECT, RUN
from ..system.signals import termination_interrupts
from .options import AllRows, Format, with_run_options

if TYPE_CHECKING:
    from ..runs.options import Options


@with_run_options(RUN)
def run(
    options: "Options",
    format_: Format = "table",
    all_rows: Annotated[bool, typer.Option("--all-rows", help="Show every timed case and every failure.")] = False,
) -> None:
    """Check kernels against torch, then time them.

    Filters repeat or take commas.

    Exit status: 0 all well, 1 a wrong result or a crash, 2 bad usage, or a kernel was not judged.
    """
    _run_and_print(options, format_, all_rows)


@with_run_options(INSPECT)
def inspect(options: "Options", all_rows: AllRows = False) -> None:
    """Compile Triton kernels with no GPU, for `compare` to gate on.

    Shows registers, spills, shared memory and the widths of global loads and stores.
    Exit status: 0 all well, 1 a kernel does not compile, 2 bad usage.
    """
    _run_and_print(options, "table", all_rows)


def _run_and_print(options: "Options", format_: str, all_rows: bool) -> None:
    """Executes a run or an inspection, prints its results, and exits with its status."""
    from ..runs.options import parse_request

    request = parse_request(options)  # before the slower imports, so that bad usage is reported at once

    from ..render.formats import parse_format, print_out, publish_run
    from ..render.progress import show_progress
    from ..render.run.wording import closing_lines
    from ..runs.session import Session

    began = time.monotonic()
    format_ = parse_format(format_)
    with termination_interrupts(), Session() as session, show_progress() as progress:
        session.expects_more_runs = False
        done = session.execute(request, progress, hints=format_ in ("table", "markdown"))
    publish_run(done, format_, all_rows)
    summary = "".join(f"{line}\n" for line in closing_lines(done, time.monotonic() - began))
    if format_ == "table":
        print_out(summary)
    else:  # stdout must hold nothing but the document
        typer.echo(summary, nl=False, err=True)
    if done.ending.reason:
        raise UsageError(done.ending.reason)
    raise typer.Exit(done.ending.status)
