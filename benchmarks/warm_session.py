"""How long a warm `Session` takes to judge one solution, once that is compiled.

python -m benchmarks.warm_session PROBLEM SOLUTION
"""

import statistics
import sys
import time

import kbench

_RUNS = 5


def main(problem: str, solution: str) -> int:
    with kbench.Session() as session:
        for words, options in (("checked and timed", {}), ("checked", {"no_time": True})):
            seconds = []
            for _ in range(1 + _RUNS):
                began = time.perf_counter()
                rows = session.run(cases=problem, impl=solution, **options)
                seconds.append(time.perf_counter() - began)
                if set(rows.status) != {"pass"}:
                    print(rows[["case", "status", "detail"]].to_string())
                    return 1
            print(f"{words}: {statistics.median(seconds[1:]):.2f} s, after a first run of {seconds[0]:.1f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
