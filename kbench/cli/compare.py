"""`kbench compare` and `kbench gate`."""

import gc
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ..model.errors import UsageError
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


class GateCommand(TyperCommand):
    """Gives every word after `-m` to that option, as Python's own command line does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("-m") if "-m" in args[:-1] else len(args)
        return super().parse_args(ctx, [*args[:at], *(x for word in args[at + 1 :] for x in ("-m", word))])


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
    module: Annotated[
        list[str] | None,
        typer.Option("-m", metavar="pytest [ARGS]...", help="Time the kernels that these tests launch. It comes last."),
    ] = None,
) -> None:
    """The CI job: run, compare, and measure suspects again.

    Exit status: 0 all well, 1 a case regressed, broke or vanished, 2 bad usage, an unusable baseline, or times
    that are too noisy to rule out a slowdown of 50%.
    """
    from ..compare.criteria import Criteria, parse_threshold
    from ..gate.pytest_gate import run_pytest_gate
    from ..gate.run import run_gate
    from ..render.formats import parse_format, publish_comparison
    from ..render.progress import show_progress

    criteria = Criteria(parse_threshold(threshold), allow_different_hardware, allow_missing)
    format_ = parse_format(format_)
    if module and module[0] != "pytest":
        raise UsageError(
            f"-m takes only pytest, not {module[0][:60]!r}, as in: kbench gate --base HEAD -m pytest tests/"
        )
    with termination_interrupts(), show_progress() as progress:
        if module:
            comparison = run_pytest_gate(base, module[1:], options, criteria, progress)
        else:
            comparison = run_gate(base, options, criteria, progress)
    publish_comparison(comparison, format_, all_rows)
    raise typer.Exit(comparison.exit_status)
