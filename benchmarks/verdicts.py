"""Counts how often `compare` and `gate` fail on unchanged code, and how often they catch a planted slowdown.

Exits 1 if there are too many false alarms or too few catches. `benchmarks.replay` judges kept runs again.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from kbench.compare.comparison import compare as compare_results
from kbench.compare.criteria import Criteria, parse_threshold
from kbench.compare.verdicts import Comparison, Verdict
from kbench.results.reader import Results, load_results

from .planted import copy_project, plant_slowdown

# Two operators, from one element to the largest size. No case works in place, which the planted repeats would spoil.
SELECTION = ["sub", "is_all_true", "--dtype", "bf16,bool", "-k", "contiguous,transposed,per-row"]
MIN_LISTED_US = 20  # a shorter call is mostly the host's work, which the slowdown spares
MAX_FALSE_ALARM_RATE = {"triton": 0, "cpu": 1 / 200}  # under the 1% that the test allows itself
MIN_CATCH_RATE = 9 / 10  # the power for which a comparison states its sensitivity

app = typer.Typer(add_completion=False, help=__doc__)
Backend = Annotated[str, typer.Option(help="triton or cpu.")]
Planted = Annotated[int, typer.Option(help="Runs with the slowdown.")]
Slowdown = Annotated[float, typer.Option(help="The share that is planted on a CPU.")]
Keep = Annotated[Path | None, typer.Option(help="A new folder in which to keep the trees and results.")]


@app.command()
def compare(
    backend: Backend = "triton",
    runs: int = 15,
    planted: Planted = 10,
    threshold: str = "5%",
    slowdown: Slowdown = 0.3,
    keep: Keep = None,
) -> None:
    """Compare every pair of fresh runs of unchanged code, both ways. Then compare runs that have the slowdown."""
    with _projects(keep, slowdown) as (clean, slowed):
        same = [_run(clean, backend, f"{number}.csv") for number in range(runs)]
        slow = [_run(slowed, backend, f"{number}.csv") for number in range(planted)]
    print(f"{len(same[0].rows)} cases on {same[0].rows[0].machine}, torch {same[0].rows[0].torch}")

    pairs, judge = list(combinations(same, 2)), partial(compare_results, criteria=Criteria(parse_threshold(threshold)))
    false = sum(_report_alarm(judge(one, other)) | _report_alarm(judge(other, one)) for one, other in pairs)
    met = [
        _print_count(
            "pairs of unchanged runs that exit 1",
            false,
            len(pairs),
            false <= MAX_FALSE_ALARM_RATE[backend] * len(pairs),
        )
    ]
    if slow:
        comparisons = [judge(same[number % runs], run) for number, run in enumerate(slow)]
        caught = sum(each.fails for each in comparisons)
        met.append(_print_count("slowed runs that exit 1", caught, planted, caught >= MIN_CATCH_RATE * planted))
        _print_cases(comparisons, same[0])
    raise typer.Exit(int(not all(met)))


@app.command()
def gate(
    backend: Backend = "cpu",
    runs: int = 20,
    planted: Planted = 10,
    saved: Annotated[bool, typer.Option(help="Against a fresh result file each time, not against HEAD.")] = False,
    slowdown: Slowdown = 0.1,
    keep: Keep = None,
) -> None:
    """Run `kbench gate` on unchanged code, and on the slowdown."""
    met = []
    with _projects(keep, slowdown) as (clean, slowed):
        for project, times, what in ((clean, runs, "unchanged"), (slowed, planted, "slowed")):
            failures = 0
            for number in range(times):
                base = _run(clean, backend, f"{what}-{number}.csv").name if saved else "HEAD"
                failures += _gate(project, backend, base, f"{number}.json")
            good = not failures if project is clean else failures >= MIN_CATCH_RATE * times
            if times:
                met.append(_print_count(f"gates on {what} code that fail", failures, times, good))
    raise typer.Exit(int(not all(met)))


@contextmanager
def _projects(keep: Path | None, slowdown: float) -> Iterator[tuple[Path, Path]]:
    """Yields two scratch copies of this project: one unchanged, and one with the slowdown."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).absolute()
        yield copy_project(folder / "unchanged"), plant_slowdown(copy_project(folder / "slowed"), slowdown)


def _kbench(project: Path, command: str, backend: str, *arguments: str) -> "subprocess.CompletedProcess[str]":
    words = [sys.executable, "-m", "kbench", command, *SELECTION, "--backend", backend, *arguments]
    done = subprocess.run(words, cwd=project, capture_output=True, text=True)
    if done.returncode not in ((0, 1) if command == "gate" else (0,)) or not done.stdout:
        sys.exit(f"kbench {command} exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done


def _run(project: Path, backend: str, name: str) -> Results:
    _kbench(project, "run", backend, "--out", name)
    return load_results(project / name)


def _gate(project: Path, backend: str, base: str, name: str) -> bool:
    """Runs one gate, saves its JSON as `name`, and returns whether it failed."""
    began = time.monotonic()
    done = _kbench(project, "gate", backend, "--base", base, "--format", "json")
    (project / name).write_text(done.stdout)
    cases = json.loads(done.stdout)["cases"]
    failing = [f"{case['verdict']} {case['op']} {case['case']}" for case in cases if case["fails"]]
    if project.name == "slowed" and not all(each.startswith("regressed") for each in failing):
        sys.exit(f"the slowdown broke something: {failing}")
    took = time.monotonic() - began
    print(
        f"{project.name}: {len(failing)} of {len(cases)} cases fail, {took:.0f} s", *failing[:2], sep="; ", flush=True
    )
    return done.returncode == 1


def _report_alarm(comparison: Comparison) -> bool:
    """Prints each failing case as a false alarm, and returns whether there was one."""
    for entry in comparison.entries:
        if entry.fails:
            print(f"false alarm: {entry.op} {entry.case} {entry.changes[0] if entry.changes else entry.reason}")
    return comparison.fails


def _print_cases(comparisons: Sequence[Comparison], base: Results) -> None:
    """Prints how much each long case of sub really slowed, and how often it was reported as regressed."""
    for row in base.rows:
        if row.op == "sub" and (row.time_us or 0) >= MIN_LISTED_US:
            entries = [entry for each in comparisons for entry in each.entries if entry[:3] == row.key]
            metric = "kernel" if row.kernel_us else "time"
            times = [change for entry in entries for change in entry.changes if change.metric == metric]
            named = sum(change.verdict is Verdict.REGRESSED for change in times)
            slowed = median(change.raw_change for change in times)
            print(f"  {row.case:32} {row.time_us:8.1f} µs {slowed:+7.1%}  regressed {named} of {len(times)}")


def _print_count(what: str, number: int, total: int, met: bool) -> bool:
    print(f"{what}: {number} of {total}, {'met' if met else 'MISSED'}", flush=True)
    return met


if __name__ == "__main__":
    app()
