"""Measures how often `gate --base HEAD` catches a 10% slowdown of a single CPU case. Exits 1 on a miss.

The kernel calls `sin` on 20,000 elements 20 times, and 22 times when it is slowed. Its reference calls it once.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from .planted import commit_all

MIN_CATCH_RATE = 9 / 10
TABLE = """
import torch
from kbench.spec import Op, sweep

def sines(x):  # {note}
    for _ in range({calls}):
        result = x.sin()
    return result

op = Op(torch.sin, impls={{"sines": sines}}, sweeps=[sweep("a", shape=[(20_000,)], dtype=["fp32"])])
"""


def fails(repository: Path, calls: int) -> bool:
    """Gates a kernel of so many calls against the committed one, and prints the change that the gate found."""
    (repository / "table.py").write_text(TABLE.format(calls=calls, note="edited"))
    command = [sys.executable, "-m", "kbench", "gate", "--base=HEAD", "--cases=table.py", "--format=json"]
    done = subprocess.run([*command, "--device=cpu"], cwd=repository, capture_output=True, text=True)
    (case,) = json.loads(done.stdout)["cases"]
    change, (low, high), repeats = (case["time"][name] for name in ("change", "interval", "repeats"))
    print(
        f"{calls} calls: {case['verdict']}, {change:+.1%} in {low:+.1%} to {high:+.1%}, {repeats} repeats", flush=True
    )
    return done.returncode == 1


def main(
    unchanged: int = 50,
    slowed: int = 10,
    busy: Annotated[bool, typer.Option(help="Run beside a process that keeps a core busy.")] = False,
) -> None:
    with ExitStack() as stack:
        repository = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (repository / "table.py").write_text(TABLE.format(calls=20, note="committed"))
        commit_all(repository)
        if busy:
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        caught = sum(fails(repository, 22) for _ in range(slowed))
        false_alarms = sum(fails(repository, 20) for _ in range(unchanged))
    print(f"{caught} of {slowed} slowdowns caught, and {false_alarms} false alarms in {unchanged}")
    raise typer.Exit(int(bool(false_alarms) or caught < MIN_CATCH_RATE * slowed))


if __name__ == "__main__":
    typer.run(main)
