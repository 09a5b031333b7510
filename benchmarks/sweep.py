"""Whether a long run keeps its pace and its memory: 10,000 small cases, in tenths. Exits 1 if either grows.

python -m benchmarks.sweep [OPTION OF kbench run...]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from kbench.kernels.sub import BACKENDS, sub
from kbench.spec import Call, Op, Tensor, sweep

CASES = 10_000
MAX_MEMORY_RATIO, MAX_TIME_RATIO = 1.05, 1.25  # the last tenth over the second; the first includes start-up

OP = Op(
    name="long",
    reference=torch.sub,
    kernel=sub,
    backends=["triton", "cpu"],
    prepare=BACKENDS.load,
    # Each has a shape of its own, which is the worst for every cache.
    sweeps=[
        sweep(
            "small",
            shape=[(1 + number % 100, 1 + number // 100) for number in range(CASES)],
            call=lambda shape: Call(Tensor(shape, "fp32"), Tensor(shape, "fp32")),
        )
    ],
)


class Tenth(NamedTuple):
    seconds: float
    parent_mb: float
    workers_mb: float


def watch(run: psutil.Popen, out: Path) -> list[Tenth]:
    tenths: list[Tenth] = []
    began, rows = time.monotonic(), -1
    with out.open("rb") as file, suppress(psutil.NoSuchProcess):
        while run.poll() is None and len(tenths) < 10:
            time.sleep(0.02)
            rows += file.read().count(b"\n")
            if rows >= (len(tenths) + 1) * CASES // 10 - 50:  # a little early, while the last worker lives
                workers = sum(each.memory_info().rss for each in run.children(recursive=True) if not each.children())
                tenths.append(Tenth(time.monotonic() - began, run.memory_info().rss / 1e6, workers / 1e6))
                began = time.monotonic()
    return tenths


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        (out := Path(folder, "out.csv")).touch()
        command = [sys.executable, "-m", "kbench", "run", "--cases", __file__, "--out", str(out), *sys.argv[1:]]
        run = psutil.Popen(command, stdout=subprocess.DEVNULL)
        tenths = watch(run, out)
        if run.wait() or len(tenths) < 10:
            return 1
    print(f"{'rows':>6} {'seconds':>8} {'kbench, MB':>11} {'workers, MB':>12}")
    for number, (seconds, parent, workers) in enumerate(tenths, 1):
        print(f"{number * CASES // 10:6,} {seconds:8.1f} {parent:11.0f} {workers:12.0f}")
    early, last = tenths[1], tenths[-1]
    return int(sum(last[1:]) > MAX_MEMORY_RATIO * sum(early[1:]) or last.seconds > MAX_TIME_RATIO * early.seconds)


if __name__ == "__main__":
    raise SystemExit(main())
