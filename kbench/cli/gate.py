"""`kbench gate`."""

from typing import Annotated

import typer

from . import options
from .process import termination_interrupts


def gate(
    base: Annotated[
        str, typer.Option(metavar="REV_OR_CSV", help="A git revision to measure beside the working tree, or a file.")
    ],
    ops: options.Ops = None,
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    backend: options.Backend = None,
    k: options.Keyword = None,
    suite: options.Suite = None,
    set: options.Set = None,
    stress: options.Stress = False,
    device: options.Device = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Inputs come from this; the baseline file's, or 0, by default.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Save the new run as a result file.")] = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    threshold: options.Threshold = "5%",
    format_: options.Format = "table",
    all_rows: options.AllRows = False,
    allow_different_hardware: options.AllowHardware = False,
    allow_missing: options.AllowMissing = False,
    impl: options.Impl = None,
    cases: options.Cases = None,
    jobs: options.Jobs = None,
) -> None:
    """The CI job: run, compare, and measure suspects again.

    Exit status: 0 all well, 1 a case regressed, broke or vanished, 2 bad usage, an unusable baseline, or times
    that are too noisy to rule out a slowdown of 50%.
    """
    given = options.collect(locals())

    from ..compare.criteria import Criteria, parse_threshold
    from ..gate.run import run_gate
    from ..render.formats import parse_format, publish_comparison
    from ..render.progress import show_progress

    criteria = Criteria(parse_threshold(threshold), allow_different_hardware, allow_missing)
    format_ = parse_format(format_)
    with termination_interrupts(), show_progress() as progress:
        comparison = run_gate(base, given, criteria, progress)
    publish_comparison(comparison, format_, all_rows)
    raise typer.Exit(comparison.exit_status)
