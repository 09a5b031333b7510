"""`kbench run`."""

import importlib.util
import math
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import UsageError
from ..text import count, one_line
from . import options
from .process import sigterm_interrupts

if TYPE_CHECKING:
    from rich.console import Console

    from ..results.schema import Row
    from ..results.writer import ResultWriter
    from ..runner.plan import Plan
    from ..runner.run import Settings
    from ..runner.sites import Site


def run(
    ops: options.Ops = None,
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    backend: options.Backend = None,
    keyword: options.Keyword = None,
    suite: options.Suite = None,
    device: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N; several GPUs share the work."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Inputs come from this and the case's id.")] = 0,
    no_time: Annotated[bool, typer.Option("--no-time", help="Check only.")] = False,
    out: options.Out = None,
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
    resume: Annotated[bool, typer.Option("--resume", help="Finish an interrupted run in its file.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run part I of N, for `kbench merge`.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """Check kernels against torch, then time them.

    Filters repeat or take commas. Exit status: 0 all well, 1 a wrong result or a crash, 2 bad usage.
    """
    from ..results.writer import check_destination
    from ..selection import parse_devices, parse_selection
    from ..shards import parse_shard

    began, devices = time.monotonic(), parse_devices(device)
    selection = parse_selection(
        ops=ops,
        dtype=dtype,
        shape=shape,
        layout=layout,
        keyword=keyword,
        backend=backend,
        suite=suite,
        device=devices[0] if devices else None,
        impl=impl,
        cases=cases,
    )
    selection = replace(selection, shard=None if shard is None else parse_shard(shard))
    options.check_settings(seed, timeout, jobs)
    if not 0 <= shrink < math.inf:
        raise UsageError(f"--shrink takes a number of seconds, not {shrink:g}")
    if ray is not None:
        _check_ray(devices)
    destination = None if out is None else check_destination(out, to_resume=resume)

    # Only now, with the arguments known to be good, is torch imported.
    from ..render.console import make_console
    from ..render.repeat import repeat_command
    from ..render.summary import print_ending, print_problems, print_summary, problems_shown
    from ..render.timings import print_timings
    from ..runner.reproducers import save_reproducers
    from ..runner.run import Settings, require_a_verdict
    from ..runner.sites import open_site
    from ..runner.sweep import open_writer

    settings = Settings(seed, not no_time, timeout, guards=not no_guards, jobs=jobs)
    stdout, stderr = make_console(), make_console(stderr=True)
    if ray:
        stderr.print(f"Waiting for a worker of the Ray cluster at {one_line(ray)}", style="dim")
    with closing(open_site(selection, settings, devices, ray)) as site:
        plan = site.plan.sharded()
        with closing(open_writer(plan, destination, resume)) as writer:
            for note in plan.notes:
                stderr.print(note, style="yellow", soft_wrap=True)
            rows = _collect(site, plan, settings, writer, stderr)
    interrupted, reproducers = len(rows) < plan.size, {}
    if shrink and not (interrupted or ray) and (causes := problems_shown(rows)):
        stderr.print(f"Shrinking {count(len(causes), 'failure')}", style="dim")
        with sigterm_interrupts():
            reproducers = save_reproducers(plan, settings, causes, shrink, writer.path)

    print_timings(stdout, rows, all_rows)
    chosen_timeout = None if timeout == options.DEFAULT_TIMEOUT_S else timeout
    print_problems(stdout, rows, lambda row: repeat_command(row, chosen_timeout), all_rows, reproducers)
    print_summary(stdout, rows)
    if selection.shard:
        stdout.print(f"Shard {selection.shard} holds {plan.size:,} of the selection's {count(site.plan.size, 'row')}.")
    if writer.rows:
        stdout.print(f"Resumed after {count(len(writer.rows), 'row')}.")
    progress = f"Interrupted after {len(rows):,} of {plan.size:,} rows" if interrupted else "Finished"
    print_ending(stdout, f"{progress} in {time.monotonic() - began:.0f} s", writer)
    if interrupted and writer.path.is_file():
        stdout.print("The same command with --resume goes on from there.")

    if interrupted or any(row.is_broken for row in rows):
        raise typer.Exit(130 if interrupted else 1)
    if rows:  # a shard may hold none
        require_a_verdict(rows, plan)


def _check_ray(devices: Sequence[str]) -> None:
    if not set(devices) <= {"cpu", "cuda:0"}:
        raise UsageError("with --ray, --device takes cpu or cuda; the cluster chooses the GPUs")
    if not importlib.util.find_spec("ray"):
        raise UsageError("--ray needs ray, which is kbench's extra `ray`: pip install ray")


def _collect(site: "Site", plan: "Plan", settings: "Settings", writer: "ResultWriter", log: "Console") -> list["Row"]:
    """Ctrl-C and SIGTERM end the run early, with the rows so far."""
    from ..render.progress import progress_bar
    from ..runner.sweep import sweep

    rows: list[Row] = []
    with suppress(KeyboardInterrupt), sigterm_interrupts(), progress_bar(log, plan.size) as show:
        sweep(site, plan, settings, writer, rows, show)
    return rows
