"""`kbench compare`."""

import gc
from typing import Annotated

import typer

from . import options


def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE.csv", help="The result file to hold the other against.")],
    new: Annotated[str, typer.Argument(metavar="NEW.csv", help="The result file to judge.")],
    threshold: options.Threshold = "5%",
    format_: options.Format = "table",
    all_rows: options.AllRows = False,
    allow_different_hardware: options.AllowHardware = False,
    allow_missing: options.AllowMissing = False,
) -> None:
    """Say what got slower, faster or wrong between two runs.

    Exit status: 0 all well, 1 a case regressed, broke or vanished, 2 the files cannot be read or compared.
    """
    from ..compare.criteria import Criteria, parse_threshold
    from ..render.formats import parse_format, publish_comparison
    from ..timing.rounds import without_gc

    criteria = Criteria(parse_threshold(threshold), allow_different_hardware, allow_missing)
    format_ = parse_format(format_)
    with without_gc():  # large files make millions of objects, and none is garbage before the end
        from ..compare.comparison import compare
        from ..results.reader import load_to_compare

        comparison = compare(load_to_compare(baseline), load_to_compare(new), criteria)
        publish_comparison(comparison, format_, all_rows)
        gc.freeze()
    raise typer.Exit(comparison.exit_status)
