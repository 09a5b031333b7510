"""How long checking and timing one case takes. Run it twice: the first run fills the compile cache.

python -m benchmarks.case_cost [OP...] [--impl FILE.py:FUNCTION] [--cases FILE.py] [--out FILE]
"""

import argparse
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from kbench.results.writer import ResultWriter
from kbench.runner.plan_apart import plan_safely
from kbench.runner.run import Run, Settings
from kbench.selection import parse_selection

TARGET_S = 0.15  # on a GPU


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--impl", action="append")
    parser.add_argument("--cases", action="append")
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    began = time.perf_counter()
    plan = plan_safely(parse_selection(ops=given.ops, impl=given.impl, cases=given.cases))
    costs, broken = [], 0
    with (
        closing(Run(plan, Settings(seed=0, timed=True, timeout_s=120), lambda doing: None)) as run,
        closing(ResultWriter(given.out, plan.label)) as writer,
    ):
        for key in run.work:
            run.prepare(key)
            start = time.perf_counter()
            row = run.row(key)
            costs += [time.perf_counter() - start] * bool(row.time_us)
            broken += row.is_broken
            writer.write(row)
    print(f"{plan.size:,} rows in {time.perf_counter() - began:.0f} s on {row.machine}, {broken} of them broken")
    if not costs:
        return 1
    slow = sorted(costs)[len(costs) * 9 // 10]
    print(f"{len(costs):,} timed cases: median {median(costs):.3f} s (target {TARGET_S}), 90th percentile {slow:.3f} s")
    return int(median(costs) > TARGET_S or broken > 0)


if __name__ == "__main__":
    raise SystemExit(main())
