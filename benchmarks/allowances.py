"""Counts the false alarms and the missed faults of the tolerance for fp16 and bf16. Exits 1 on either."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated

import torch
import typer

from kbench.check.checker import Checker
from kbench.check.fixture import Fixture
from kbench.model.implementation import Rules
from kbench.model.outcome import Outcome
from kbench.model.stops import Skipped, WrongResult
from kbench.spec import Op, sweep

from .narrow_kernels import FAMILIES, Family, Kernel, Shape

DTYPES = ("bf16", "fp16")
SHAPES = [(1, 1), (1, 5), (3, 7), (1, 512), (2, 3000), (9, 65), (64, 256)]
VALUES = ("normal", "uniform", "small", "duplicates")


def judge(family: Family, kernel: Kernel, shape: Shape, dtype: str, values: str, seed: int, device: str) -> Outcome:
    """Checks one kernel on one case, with a first call and one on fresh values, and returns the outcome."""
    op = Op(family.reference, sweeps=[sweep("a", shape=[shape], dtype=[dtype], values=[values], call=family.call)])
    (case,) = op.cases().values()
    checker = Checker(Fixture(op, case, kernel, torch.device(device), seed, Rules(repeats=1)))
    try:
        checker.check()
    except (WrongResult, Skipped) as stop:
        return stop.outcome
    return Outcome(margin=checker.margin)


def _misjudged(name: str, seeds: int, device: str) -> Iterator[tuple[bool, bool]]:
    """Yields for each case of a family whether its kernel is right, and whether kbench misjudged it."""
    family = FAMILIES[name]
    for is_right, kernels in ((True, family.right), (False, family.wrong)):
        cases = list(product(SHAPES if is_right else family.wrong_at, DTYPES, VALUES if is_right else VALUES[:1]))
        for label, kernel in kernels.items():
            outcomes = {
                (shape, dtype, values, seed): judge(family, kernel, shape, dtype, values, seed, device)
                for (shape, dtype, values), seed in product(cases, range(seeds))
            }
            outcomes = {case: each for case, each in outcomes.items() if each.status != "skip"}  # as meaningless
            margins = [each.margin or 0 for each in outcomes.values()]
            odd = [case for case, outcome in outcomes.items() if (outcome.cause is None) != is_right]
            nearest = (
                f"right, margin up to {max(margins):.2f}" if is_right else f"wrong, margin from {min(margins):.2f}"
            )
            print(f"{name}, {label} ({nearest}): {len(odd)} of {len(outcomes)} misjudged", *odd[:4], flush=True)
            yield from ((is_right, case in odd) for case in outcomes)


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Operators; all by default.")] = None,
    seeds: int = 5,
    device: str = "cpu",
) -> None:
    verdicts = [each for name in names or FAMILIES for each in _misjudged(name, seeds, device)]
    for is_right, what in ((True, "false alarms"), (False, "false passes")):
        own = [is_misjudged for kind, is_misjudged in verdicts if kind is is_right]
        print(f"{what}: {sum(own)} in {len(own):,} cases")
    raise typer.Exit(int(any(is_misjudged for _, is_misjudged in verdicts)))


if __name__ == "__main__":
    typer.run(main)
