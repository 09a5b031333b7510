"""Measures how often `compare --threshold 2%` catches a kernel that is 3% slower. Needs a GPU. Exits 1 on a miss."""

import json
import math
import os
import tempfile
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

import kbench
from kbench.compare.comparison import compare
from kbench.compare.criteria import Criteria
from kbench.compare.verdicts import Verdict
from kbench.results.reader import Results, load_results

from .replay import count_false_alarms

TABLE = Path(__file__).with_name("delayed_cases.py")
SLOWDOWN, THRESHOLD = 0.03, 0.02
MIN_CATCH_RATE = 19 / 20
_CALIBRATION_STEPS = 2000  # a delay far longer than the noise, from which the time of one step is read
_CALIBRATION_TRIALS = 3  # the fewest whose median ignores an outlier


def main(runs: int = 20, keep: Annotated[Path | None, typer.Option(help="A folder for the results.")] = None) -> None:
    with kbench.Session() as session, tempfile.TemporaryDirectory() as scratch:

        def run(name: str, steps: dict[str, int]) -> Results:
            os.environ["DELAY_STEPS"] = json.dumps(steps)
            out = (keep or Path(scratch)) / f"{name}.csv"
            out.parent.mkdir(parents=True, exist_ok=True)
            session.run(cases=str(TABLE), out=str(out))
            return load_results(out)

        plain = _kernel_us_by_shape(run("plain", {}))
        delayed = _kernel_us_by_shape(run("delayed", dict.fromkeys(plain, _CALIBRATION_STEPS)))
        step_us = median((delayed[shape] - time) / _CALIBRATION_STEPS for shape, time in plain.items())
        steps = {shape: round(SLOWDOWN * time / step_us) for shape, time in plain.items()}
        # A part of the wait hides behind other programs' loads.
        trials = [
            (_kernel_us_by_shape(run("plain", {})), _kernel_us_by_shape(run("delayed", steps)))
            for _ in range(_CALIBRATION_TRIALS)
        ]
        for shape in steps:
            steps[shape] += round(median((1 + SLOWDOWN) * base[shape] - slow[shape] for base, slow in trials) / step_us)
        pairs = [(run(f"unchanged/{number}", {}), run(f"slowed/{number}", steps)) for number in range(runs)]

    print(f"{pairs[0][0].rows[0].machine}, torch {pairs[0][0].rows[0].torch}")
    comparisons = [compare(base, slow, Criteria(THRESHOLD)) for base, slow in pairs]
    for row in pairs[0][0].rows:
        entries = [entry for each in comparisons for entry in each.entries if entry.case == row.case]
        slowed = median(x.raw_change for entry in entries for x in entry.changes if x.metric == "kernel")
        named = sum(entry.verdict is Verdict.REGRESSED for entry in entries)
        print(f"  {row.case:20} {row.kernel_us:8.2f} µs {slowed:+6.1%}  regressed {named} of {runs}")
    false = count_false_alarms([base for base, _ in pairs], Criteria(THRESHOLD))
    print(f"pairs of unchanged runs that exit 1: {false} of {math.comb(runs, 2)}")
    caught = sum(each.fails for each in comparisons)
    print(f"slowed runs that exit 1: {caught} of {runs}, {'met' if caught >= MIN_CATCH_RATE * runs else 'MISSED'}")
    raise typer.Exit(int(bool(false) or caught < MIN_CATCH_RATE * runs))


def _kernel_us_by_shape(results: Results) -> dict[str, float]:
    return {row.shape: row.kernel_us or 0 for row in results.rows}


if __name__ == "__main__":
    typer.run(main)
