"""`kbench profile`."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from ..model.errors import UsageError, unknown
from ..model.options import PROFILE
from ..system.signals import termination_interrupts
from .options import with_run_options

if TYPE_CHECKING:
    from ..runs.options import Options

_FORMATS = ("table", "json")


@with_run_options(PROFILE)
def profile(
    options: "Options",
    tune: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=V1,V2", help="Try these values of a Triton constexpr, num_warps or num_stages."),
    ] = None,
    format_: Annotated[str, typer.Option("--format", metavar="NAME", help="table or json.")] = "table",
    trace: Annotated[str | None, typer.Option(metavar="FILE.json", help="Write a trace that Perfetto opens.")] = None,
) -> None:
    """Say why a kernel is slow, and find its best configuration.

    Exit status: 0 all well, 1 a wrong result or a crash, 2 bad usage, or nothing could be profiled or tuned.
    """
    from ..render import profile as render
    from ..render.formats import print_out
    from ..render.progress import show_progress
    from ..results.destination import check_path, write_text
    from ..results.status import exit_status
    from ..results.writer import ResultWriter
    from ..runs.options import parse_request
    from ..runs.profiling import parse_axes
    from ..runs.session import Session

    if format_.lower() not in _FORMATS:
        raise unknown("format", format_, _FORMATS)
    request, axes = parse_request(options), parse_axes(tune or ())
    trace_file = None if trace is None else check_path(trace, "--trace", "a trace of kbench's", render.is_trace)
    with termination_interrupts(), Session() as session, show_progress() as progress:
        cases = session.profile(request, axes, progress)
    if format_.lower() == "json":
        print_out(render.as_json(cases))
    else:
        render.print_profiles(cases)
    if request.out:
        with closing(ResultWriter(request.out, "profile")) as writer:
            for each in cases:
                writer.write(each.row)
    if trace_file:
        write_text(trace_file, render.as_trace(cases))
    ending = exit_status([each.row for each in cases], ())
    if ending.reason:
        raise UsageError(ending.reason)
    if not ending.status and axes and not any(each.profile.tunings for each in cases):
        raise UsageError("no case could be tuned")
    raise typer.Exit(ending.status)
