"""Counts false alarms and catches of `compare` on simulated runs, under conditions that are hard to record.

Each scenario alters the second of two seeded runs. It is judged once as it is, and once with a slowdown planted.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from kbench.compare.comparison import compare
from kbench.compare.criteria import Criteria
from kbench.model.timer import CPU_TIMER, GRAPH_TIMER
from kbench.results.reader import Results
from kbench.results.schema import ROUNDS_OF, Row
from kbench.runs.executors.revisits import join_visits

TRIALS, CASES, ROUNDS = 20, 24, 7
KERNEL, CONTROL = ("time_us", "kernel_us"), ("ref_us", "ref_kernel_us")

Rows = list[Row]


def simulate(rng: random.Random, time_us: float, noise: float, timer: str) -> Rows:
    """Returns a run in which each time has a per-process offset of `noise`, and its rounds vary by as much again."""
    rows = []
    for number in range(CASES):
        times: dict[str, Any] = {}
        for column in ("time_us", "ref_us") if timer == CPU_TIMER else (*KERNEL, *CONTROL):
            level = time_us * rng.lognormvariate(0, noise)
            rounds = [level * rng.lognormvariate(0, noise) for _ in range(ROUNDS)]
            times |= {column: median(rounds), ROUNDS_OF[column]: tuple(rounds)}
        rows.append(Row(op="op", case=str(number), backend="mine", status="pass", timer=timer, torch="2.11", **times))
    return rows


def scale(rows: Rows, columns: Sequence[str], factor: float, cases: int = CASES) -> Rows:
    """Multiplies the times and rounds in `columns` by `factor`, in the first `cases` rows."""
    scaled = []
    for row in rows[:cases]:
        times: dict[str, Any] = {}
        for column in columns:
            if time := getattr(row, column):
                rounds = tuple(factor * each for each in getattr(row, ROUNDS_OF[column]))
                times |= {column: factor * time, ROUNDS_OF[column]: rounds}
        scaled.append(replace(row, **times))
    return scaled + rows[cases:]


def gpu_run(rng: random.Random) -> Rows:
    return simulate(rng, 100, 0.003, GRAPH_TIMER)


def short_gpu_run(rng: random.Random) -> Rows:
    return simulate(rng, 1, 0.01, GRAPH_TIMER)


def quiet_cpu_run(rng: random.Random) -> Rows:
    """Returns a run with steady controls, in which a tenth of the kernels are 15% slower for the whole process."""
    rows = simulate(rng, 100, 0.01, CPU_TIMER)
    return [scale([row], KERNEL, 1.15)[0] if rng.random() < 0.1 else row for row in rows]


def busy_host(rows: Rows) -> Rows:
    """Doubles every control's time, and slows every kernel a little more than that."""
    return scale(scale(rows, CONTROL, 2), KERNEL, 2.2)


def revisited_cpu_run(rng: random.Random) -> Rows:
    """Returns a run of three visits to each case, a tenth of which meet a burst that slows the kernel by half."""
    visits = [simulate(rng, 100, 0.01, CPU_TIMER) for _ in range(3)]
    return [
        join_visits([scale([row], KERNEL, 1.5)[0] if rng.random() < 0.1 else row for row in rows])
        for rows in zip(*visits, strict=True)
    ]


def throttle(rows: Rows) -> Rows:
    """Slows the last case and its control by 30%, and marks it as NVML would."""
    (last,) = scale(rows[-1:], (*KERNEL, *CONTROL), 1.3)
    return [*rows[:-1], replace(last, disturbed="throttled by heat")]


def upgrade_torch(rows: Rows) -> Rows:
    """Gives the run another version of torch, which is twice as fast in half of the cases."""
    return [replace(row, torch="2.12") for row in scale(rows, CONTROL, 0.5, CASES // 2)]


def slow_a_third(rows: Rows) -> Rows:
    return scale(rows, KERNEL, 1.2, CASES // 3)


class Scenario(NamedTuple):
    """A condition of the machine, and the slowdown that is planted under it."""

    name: str
    run: Callable[[random.Random], Rows] = gpu_run
    alter: Callable[[Rows], Rows] = list  # applies to the second run, slowed or not
    slow: Callable[[Rows], Rows] = lambda rows: scale(rows, KERNEL, 1.2, cases=1)


SCENARIOS = [
    Scenario("the whole GPU is 8% slower", alter=lambda rows: scale(rows, (*KERNEL, *CONTROL), 1.08)),
    Scenario("one case is throttled", alter=throttle),
    Scenario("the slowdown hits one control too", slow=lambda rows: scale(rows, (*KERNEL, *CONTROL), 1.2, cases=1)),
    Scenario("the slowdown doubles every control too", slow=lambda rows: scale(rows, (*KERNEL, *CONTROL), 2)),
    Scenario("another torch, and a third of the cases slow", alter=upgrade_torch, slow=slow_a_third),
    Scenario("kernels of 1 µs", run=short_gpu_run),
    Scenario("bursts on a CPU", run=revisited_cpu_run, slow=lambda rows: scale(rows, KERNEL, 1.3, cases=1)),
    Scenario("per-process offsets on a quiet CPU", run=quiet_cpu_run, slow=lambda rows: scale(rows, KERNEL, 1.5, 1)),
    Scenario("a busy host for a whole run", quiet_cpu_run, busy_host, slow=lambda rows: scale(rows, KERNEL, 20, 1)),
]


def count(scenario: Scenario) -> tuple[int, int]:
    """Returns the false alarms and the catches in `TRIALS` pairs of runs. Only the first case counts as a catch."""
    false_alarms = catches = 0
    for seed in range(TRIALS):
        rng = random.Random(seed)
        base, new = Results("base", scenario.run(rng)), scenario.alter(scenario.run(rng))
        false_alarms += compare(base, Results("new", new), Criteria()).fails
        slowed = compare(base, Results("new", scenario.slow(new)), Criteria())
        catches += any(entry.fails and entry.case == "0" for entry in slowed.entries)
    return false_alarms, catches


def main() -> None:
    for scenario in SCENARIOS:
        false_alarms, catches = count(scenario)
        print(f"{scenario.name:45} {false_alarms:2} false alarms and {catches:2} catches in {TRIALS}")


if __name__ == "__main__":
    main()
