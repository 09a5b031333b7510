"""`kbench inspect`."""

import importlib.util
import time
from contextlib import closing
from dataclasses import replace
from typing import Annotated

import typer

from ..errors import UsageError
from . import options
from .process import sigterm_interrupts


def inspect(
    ops: options.Ops = None,
    target: Annotated[str, typer.Option(metavar="GPU", help="sm_80, sm_90, sm_100 or gfx942.")] = "sm_90",
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    backend: Annotated[
        list[str] | None, typer.Option("--backend", metavar="B", help="triton, or one of your table's impls.")
    ] = None,
    keyword: options.Keyword = None,
    suite: options.Suite = None,
    out: options.Out = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    jobs: options.Jobs = None,
    all_rows: options.AllRows = False,
    impl: options.Impl = None,
    cases: options.Cases = None,
) -> None:
    """Compile Triton kernels with no GPU, for `compare` to gate on.

    Shows registers, spills, shared memory and the widths of global loads and stores.
    Exit status: 0 all well, 1 a kernel does not compile, 2 bad usage.
    """
    from ..inspection.targets import TARGETS, parse_target
    from ..results.writer import ResultWriter, check_destination
    from ..selection import parse_selection

    began, gpu = time.monotonic(), TARGETS[parse_target(target)]
    selection = parse_selection(
        ops=ops,
        dtype=dtype,
        shape=shape,
        layout=layout,
        keyword=keyword,
        backend=backend,
        suite=suite,
        impl=impl,
        cases=cases,
    )
    selection = replace(selection, target=gpu.name)
    options.check_settings(0, timeout, jobs)
    destination = None if out is None else check_destination(out)
    if not importlib.util.find_spec("triton"):
        raise UsageError("inspect needs Triton, which is not installed")

    # Only now, with the arguments known to be good, is torch imported.
    from ..render.console import make_console
    from ..render.kernels import print_kernels
    from ..render.progress import progress_bar
    from ..render.repeat import repeat_command
    from ..render.summary import print_ending, print_problems, print_summary
    from ..runner.compilers import compile_plan
    from ..runner.plan_apart import plan_safely
    from ..runner.run import Settings, require_a_verdict

    plan = plan_safely(selection)
    stdout, stderr = make_console(), make_console(stderr=True)
    for note in plan.notes:
        stderr.print(note, style="yellow", soft_wrap=True)
    found, settings = {}, Settings(0, timed=False, timeout_s=timeout, jobs=jobs, target=gpu)
    with (
        sigterm_interrupts(),
        progress_bar(stderr, plan.size) as show,
        closing(compile_plan(plan, settings)) as results,
    ):
        show(0, "starting the compilers")
        for row in results:
            found[row.key] = replace(row, planned=plan.size)
            show(len(found), f"{row.op} {row.backend} {row.case}")
    rows = [found[key] for key in plan.work]
    with closing(ResultWriter(destination, f"inspect-{plan.label}", rows)) as writer:
        print_kernels(stdout, rows, all_rows)
        print_problems(stdout, rows, repeat_command, all_rows)
        print_summary(stdout, rows)
        print_ending(stdout, f"Finished in {time.monotonic() - began:.0f} s", writer)
    if any(row.is_broken for row in rows):
        raise typer.Exit(1)
    require_a_verdict(rows, plan)
