"""`kbench compare` and `kbench gate`."""

import gc
from typing import TYPE_CHECKING, Annotated

import typer

from ..model.options import GATE
from ..system.signals import termination_interrupts
from .options import AllowHardware, AllowMissing, AllRows, Format, Threshold, with_run_options

if TYPE_CHECKING:
    from ..runs.options import Options


def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE.csv", help="The result file to compare against.")],
    new: Annotated[str, typer.Argument(metavar="NEW.csv", help="The result file to judge.")],
    threshold: Threshold = "5%",
    format_: Format = "table",
    all_rows: AllRows = False,
    allow_different_hardware: AllowHardware = False,
    allow_missing: AllowMissing = False,
) -> None:
    """Say what got slower, faster or wrong between two runs.

    Exit status: 0 all well, 1 a case regressed, broke or vanished, 2 the files cannot be read or compared.
    """
    from ..compare.criteria import Criteria, parse_threshold
    from ..render.formats import parse_format, publish_comparison
    from ..system.garbage import without_gc

    criteria = Criteria(parse_threshold(threshold), allow_different_hardware, allow_missing)
    format_ = parse_format(format_)
    with without_gc():  # large files make millions of objects, and none is garbage before the end
        from ..compare.comparison import compare
        from ..results.reader import load_to_compare

        comparison = compare(load_to_compare(baseline), load_to_compare(new), criteria)
        publish_comparison(comparison, format_, all_rows)
        gc.freeze()
    raise typer.Exit(comparison.exit_status)


@with_run_options(GATE)
def gate(
    options: "Options",
    base: Annotated[
        str, typer.Option(metavar="REV_OR_CSV", help="A git revision to measure beside the working tree, or a file.")
    ],
    threshold: Threshold = "5%",
    format_: Format = "table",
    all_rows: AllRows = False,
    allow_different_hardware: AllowHardware = False,
    allow_missing: AllowMissing = False,
) -> None:
    """The CI job: run, compare, and measure suspects again.

    Exit status: 0 all well, 1 a case regressed, broke or vanished, 2 bad usage, an unusable baseline, or times
    that are too noisy to rule out a slowdown of 50%.
    """
    from ..compare.criteria import Criteria, parse_threshold
    from ..gate.run import run_gate
    from ..render.formats import parse_format, publish_comparison
    from ..render.progress import show_progress

    criteria = Criteria(parse_threshold(threshold), allow_different_hardware, allow_missing)
    format_ = parse_format(format_)
    with termination_interrupts(), show_progress() as progress:
        comparison = run_gate(base, options, criteria, progress)
    publish_comparison(comparison, format_, all_rows)
    raise typer.Exit(comparison.exit_status)
