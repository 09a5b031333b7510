"""How long checking and timing one case takes. Run it twice: the first run fills the compile cache.

python -m benchmarks.case_cost [OP...] [--impl FILE.py:FUNCTION] [--cases FILE.py] [--out FILE]
"""

import argparse
import time
from statistics import median

from kbench import Session
from kbench.model.progress import Progress
from kbench.runs.options import Options, parse_request

TARGET_S = 0.15  # on a GPU


class Stopwatch(Progress):
    """Records how long each row takes, from when its job is announced, so without any wait for the workers."""

    def __init__(self) -> None:
        self.costs: list[float] = []

    def doing(self, what: str) -> None:
        self._began = time.perf_counter()

    def advance(self) -> None:
        self.costs.append(time.perf_counter() - self._began)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--impl", action="append")
    parser.add_argument("--cases", action="append")
    parser.add_argument("--out")
    request, stopwatch, began = parse_request(Options(**vars(parser.parse_args()))), Stopwatch(), time.perf_counter()
    with Session() as session:
        rows = session.execute(request, stopwatch).rows
    broken = sum(row.is_broken for row in rows)
    print(f"{len(rows):,} rows in {time.perf_counter() - began:.0f} s on {rows[-1].machine}, {broken} of them broken")
    if not (costs := [cost for cost, row in zip(stopwatch.costs, rows, strict=True) if row.time_us]):
        return 1
    slow = sorted(costs)[len(costs) * 9 // 10]
    print(f"{len(costs):,} timed cases: median {median(costs):.3f} s (target {TARGET_S}), 90th percentile {slow:.3f} s")
    return int(median(costs) > TARGET_S or broken > 0)


if __name__ == "__main__":
    raise SystemExit(main())
