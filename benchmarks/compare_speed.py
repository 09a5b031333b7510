"""Times `kbench compare` on files of 1,000 and 100,000 rows, in each format. Exits 1 on a miss."""

import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from kbench.render.formats import FORMATS
from kbench.results.reader import load_results
from kbench.results.schema import ROUNDS_OF, with_rates
from kbench.results.writer import ResultWriter

SAMPLE = Path(__file__).parents[1] / "results" / "h100.csv"
TARGETS_S = {1000: 2, 100_000: 15}  # by rows: a usual run, and a very large sweep
TARGET_BYTES = 10**9  # fits a small CI machine
TRIES = 3


def write_file(path: Path, size: int, seed: int) -> Path:
    """Writes a result file of `size` rows: real ones under new ids, with every round jittered to make it unique."""
    jitter = random.Random(seed)
    timed = [row for row in load_results(SAMPLE).rows if row.time_us]
    with closing(ResultWriter(path, "")) as writer:
        for number, row in enumerate(islice(cycle(timed), size)):
            times: dict[str, Any] = {}
            for column, rounds in ROUNDS_OF.items():
                times[rounds] = tuple(each * jitter.uniform(0.97, 1.03) for each in getattr(row, rounds))
                times[column] = median(times[rounds]) if times[rounds] else None
            writer.write(with_rates(replace(row, case=f"{row.case}/{number}", planned=size, **times)))
    return path


def measure(files: list[Path], format_: str) -> tuple[float, int]:
    """Runs `kbench compare` in a new process, and returns its wall time in seconds and its peak memory in bytes."""
    began, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "kbench", "compare", *map(str, files), "--format", format_]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode not in (0, 1):
        sys.exit("kbench compare failed")
    return time.monotonic() - began, peak


def main() -> int:
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        for size, target_s in TARGETS_S.items():
            files = [write_file(Path(scratch, f"{size}-{seed}.csv"), size, seed) for seed in (0, 1)]
            for format_ in FORMATS:
                seconds, peak = map(median, zip(*(measure(files, format_) for _ in range(TRIES)), strict=True))
                met.append(seconds < target_s and peak < TARGET_BYTES)
                verdict = "met" if met[-1] else "MISSED"
                print(f"{size:7,} rows, {format_:8} {seconds:5.1f} s {peak / 1e6:4.0f} MB, {verdict}")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
