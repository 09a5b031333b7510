"""`kbench run`."""

import math
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import UsageError
from ..text import count
from . import options
from .process import sigterm_interrupts

if TYPE_CHECKING:
    from rich.console import Console

    from ..results.schema import Row
    from ..results.writer import ResultWriter
    from ..runner.plan import Plan
    from ..runner.run import Settings


def run(
    ops: options.Ops = None,
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    backend: options.Backend = None,
    keyword: options.Keyword = None,
    suite: options.Suite = None,
    device: options.Device = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Inputs come from this and the case's id.")] = 0,
    no_time: Annotated[bool, typer.Option("--no-time", help="Check only.")] = False,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The result file; a new one in results/runs by default."),
    ] = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    all_rows: Annotated[bool, typer.Option("--all-rows", help="Show every timed case and every failure.")] = False,
    impl: options.Impl = None,
    cases: options.Cases = None,
    shrink: Annotated[
        float, typer.Option(metavar="S", help="Seconds to spend on shrinking failures to scripts; 0 for none.")
    ] = 20,
    no_guards: Annotated[
        bool, typer.Option("--no-guards", help="Check one plain call, as a memory checker or a profiler needs.")
    ] = False,
) -> None:
    """Check kernels against torch, then time them.

    Filters repeat or take commas. Exit status: 0 all well, 1 a wrong result or a crash, 2 bad usage.
    """
    from ..results.writer import ResultWriter, check_destination
    from ..selection import parse_selection

    began = time.monotonic()
    selection = parse_selection(
        ops=ops,
        dtype=dtype,
        shape=shape,
        layout=layout,
        keyword=keyword,
        backend=backend,
        suite=suite,
        device=device,
        impl=impl,
        cases=cases,
    )
    options.check_settings(seed, timeout)
    if not 0 <= shrink < math.inf:
        raise UsageError(f"--shrink takes a number of seconds, not {shrink:g}")
    destination = None if out is None else check_destination(out)

    # Only now, with the arguments known to be good, is torch imported.
    from ..runner.plan_apart import plan_safely

    plan = plan_safely(selection)

    from ..render.console import make_console
    from ..render.repeat import repeat_command
    from ..render.summary import print_problems, print_summary, problems_shown
    from ..render.timings import print_timings
    from ..runner.reproducers import save_reproducers
    from ..runner.run import Settings, require_a_verdict

    settings = Settings(seed, not no_time, timeout, guards=not no_guards)
    stdout, stderr = make_console(), make_console(stderr=True)
    with closing(ResultWriter(destination, plan.label)) as writer:
        for note in plan.notes:
            stderr.print(note, style="yellow", soft_wrap=True)
        rows = _collect(plan, settings, writer, stderr)
    interrupted, reproducers = len(rows) < plan.size, {}
    if shrink and not interrupted and (causes := problems_shown(rows)):
        stderr.print(f"Shrinking {count(len(causes), 'failure')}", style="dim")
        with sigterm_interrupts():
            reproducers = save_reproducers(plan, settings, causes, shrink, writer.path)

    print_timings(stdout, rows, all_rows)
    chosen_timeout = None if timeout == options.DEFAULT_TIMEOUT_S else timeout
    print_problems(stdout, rows, lambda row: repeat_command(row, chosen_timeout), all_rows, reproducers)
    print_summary(stdout, rows)
    progress = f"Interrupted after {len(rows):,} of {plan.size:,} rows" if interrupted else "Finished"
    stdout.print(f"{progress} in {time.monotonic() - began:.0f} s. Results: {writer.path}", soft_wrap=True)
    if writer.backup:
        stdout.print(f"The file that was there is now {writer.backup}", soft_wrap=True)

    if interrupted or any(row.is_broken for row in rows):
        raise typer.Exit(130 if interrupted else 1)
    require_a_verdict(rows, plan)


def _collect(plan: "Plan", settings: "Settings", writer: "ResultWriter", console: "Console") -> list["Row"]:
    """Saves each row as it comes. Ctrl-C and SIGTERM end the run early, with the rows so far."""
    from ..render.progress import progress_bar
    from ..runner.run import run_plan

    rows: list[Row] = []
    with (
        suppress(KeyboardInterrupt),
        sigterm_interrupts(),
        progress_bar(console, plan.size) as show,
        closing(run_plan(plan, settings, lambda doing: show(len(rows), doing))) as results,
    ):
        for row in results:
            writer.write(row)
            rows.append(row)
    return rows
