"""Made-up runs with known noise, for the code that reads and judges them."""

import random
from dataclasses import replace
from statistics import median

from kbench.compare.comparison import compare
from kbench.compare.criteria import Criteria
from kbench.results.reader import Results
from kbench.results.schema import ROUNDS_OF, Row, with_rates
from kbench.results.writer import ResultWriter

HOSTILE = '=cmd() [bold]x[/oops] <script>a</script> | `b` ]]> & "q" $\\frac$ *c* ![i](http://x) @me \x1b[2J µ'


def timed_row(case, noise, time_us=100.0, jitter=0.002, luck=0.0, kernel_us=None, **columns):
    """Returns a row with seven noisy rounds. `jitter` is the noise of each round, and `luck` an offset of them all."""
    times, kernel_times = {}, (kernel_us, 1.2 * kernel_us) if kernel_us else ()
    for column, typical in zip(ROUNDS_OF, (time_us, 1.2 * time_us, 50.0, 10.0, *kernel_times), strict=False):
        level = typical * noise.lognormvariate(0, luck)
        rounds = tuple(float(f"{level * noise.lognormvariate(0, jitter):.6g}") for _ in range(7))
        times |= {column: median(rounds), ROUNDS_OF[column]: rounds}
    facts = {
        **{"op": "sub", "backend": "triton", "dtype": "bf16", "shape": "4096x4096", "layout": "contiguous"},
        **{"timer": "graph", "bytes": 10**8, "ceiling_gbps": 4000.0, "selection": "{}", "suite": "default"},
        **{"device": "cuda:0", "hardware": "A GPU", "torch": "2.11.0", "started": "2026-01-01T00:00:00Z"},
    }
    return with_rates(Row(case=case, **times, **{**facts, **columns}))


def run(seed, cases=30, **options):
    noise = random.Random(seed)
    return [timed_row(f"c{number}", noise, **options) for number in range(cases)]


def scaled(rows, only=None, **factors):
    """Multiplies times and their rounds by `factors`, such as time_us=1.1, in every case or those in `only`."""

    def scale(row):
        for column, factor in factors.items():
            rounds = tuple(factor * each for each in getattr(row, ROUNDS_OF[column]))
            row = replace(row, **{column: factor * getattr(row, column), ROUNDS_OF[column]: rounds})
        return with_rates(row)

    return [scale(row) if only is None or row.case in only else row for row in rows]


def untimed(row, status="pass", detail="", cause=""):
    empty = {**dict.fromkeys([*ROUNDS_OF, "speedup", "gbps", "ceiling_share"]), **dict.fromkeys(ROUNDS_OF.values(), ())}
    return replace(row, status=status, detail=detail, cause=cause, timer="", **empty)


def changed(rows, **columns):
    return [replace(row, **columns) for row in rows]


def judged(base, new, **criteria):
    return compare(Results("base", base), Results("new", new), Criteria(**criteria))


def news(comparison):
    """Returns each verdict other than `same`, by case."""
    return {entry.case: entry.verdict.value for entry in comparison.entries if entry.verdict.value != "same"}


def save(path, rows):
    ResultWriter(path, "", rows).close()
    return path
