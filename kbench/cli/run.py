"""`kbench run`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from ..model.errors import UsageError
from . import options
from .process import termination_interrupts

if TYPE_CHECKING:
    from ..runs.options import Request


def run(
    ops: options.Ops = None,
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    backend: options.Backend = None,
    k: options.Keyword = None,
    suite: options.Suite = None,
    set: options.Set = None,
    stress: options.Stress = False,
    device: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N; several GPUs share the work."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Inputs come from this and the case's id.")] = 0,
    no_time: Annotated[bool, typer.Option("--no-time", help="Check only.")] = False,
    out: options.Out = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    format_: options.Format = "table",
    all_rows: Annotated[bool, typer.Option("--all-rows", help="Show every timed case and every failure.")] = False,
    impl: options.Impl = None,
    cases: options.Cases = None,
    shrink: Annotated[
        float, typer.Option(metavar="S", help="Seconds to spend on shrinking failures to scripts; 0 for none.")
    ] = 20,
    no_guards: Annotated[
        bool, typer.Option("--no-guards", help="Check one plain call, as a memory checker or a profiler needs.")
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an interrupted run in its file.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N, for `kbench merge`.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """Check kernels against torch, then time them.

    Filters repeat or take commas. Exit status: 0 all well, 1 a wrong result or a crash, 2 bad usage.
    """
    given = options.collect(locals())

    from ..runs.options import parse_request

    execute(parse_request(given), format_, all_rows)


def execute(request: "Request", format_: str, all_rows: bool) -> None:
    from ..render.formats import parse_format, print_out, publish_run
    from ..render.progress import show_progress
    from ..render.run.wording import closing_lines
    from ..runs.session import Session

    began, format_ = time.monotonic(), parse_format(format_)
    with termination_interrupts(), Session() as session, show_progress() as progress:
        done = session.execute(request, progress, hints=format_ in ("table", "markdown"))
    publish_run(done, format_, all_rows)
    closing = "".join(f"{line}\n" for line in closing_lines(done, time.monotonic() - began))
    print_out(closing) if format_ == "table" else typer.echo(closing, nl=False, err=True)  # a document has stdout alone
    if done.ending.reason:
        raise UsageError(done.ending.reason)
    raise typer.Exit(done.ending.status)
