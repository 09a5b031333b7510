"""Times kbench's verdicts on long attention and on recurrences. Exits 1 on a wrong verdict or a missed target.

`attention` and `gla` need a GPU, and `gla` needs flash-linear-attention on the path.
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import torch
import typer

from kbench.calls.invocation import invoke, synchronize
from kbench.formats.implementations import TableKernel
from kbench.formats.tables import UserTable
from kbench.model.detail import describe
from kbench.model.job import CaseInfo, Job, Settings
from kbench.model.outcome import Outcome
from kbench.model.sweeps import Case
from kbench.runner import Runner

TABLE = Path(__file__).with_name("production_cases.py")
MAX_SECONDS = 60  # for the forward and the backward of one size together
MAX_REFERENCE_RUNS = 60  # that the check of a backward may cost, in time

app = typer.Typer(add_completion=False, help=__doc__)
Timed = Annotated[bool, typer.Option(help="Also time the kernel and its control, as `kbench run` does.")]


def _runner(op: str, kernel: str, device: str, timed: bool) -> Runner:
    implementation = TableKernel(UserTable(op, TABLE), kernel)
    return Runner(Job(implementation, CaseInfo("", "", "", "", "default"), device, Settings(timed=timed)))


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    began = time.perf_counter()
    call()
    synchronize(device)
    return time.perf_counter() - began


def _judge(runner: Runner, case: Case) -> tuple[Outcome, float]:
    """Checks one case, prints its row, and returns the outcome with the seconds that it took."""
    found: list[Outcome] = []
    on_gpu = runner.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    seconds = _seconds(lambda: found.append(runner.run(case)), runner.device)
    memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if on_gpu else ""
    print(f"{case.id}: {found[0].status} in {seconds:.1f} s{memory}, margin {found[0].margin}", flush=True)
    if detail := describe(found[0]):
        print(f"    {detail}", flush=True)
    return found[0], seconds


def _meets_target(runner: Runner, prefix: str, statuses: list[str]) -> bool:
    judged = [_judge(runner, case) for name, case in runner.op.cases().items() if name.startswith(prefix)]
    return [each.status for each, _ in judged] == statuses and sum(seconds for _, seconds in judged) <= MAX_SECONDS


@app.command()
def attention(tokens: list[int], wrong: bool = False, timed: Timed = True) -> None:
    """Judge torch's FlashAttention at Llama 3 8B's sizes, or with --wrong one whose key gradient is 2% too large."""
    runner = _runner("attention", "wrong" if wrong else "flash", "cuda:0", timed)
    met = [_meets_target(runner, f"llama/tokens={each}", ["pass", "fail" if wrong else "pass"]) for each in tokens]
    raise typer.Exit(int(not all(met)))


@app.command()
def gla(kernel: str = "fla", timed: Timed = True) -> None:
    """Judge flash-linear-attention's GLA at 4,096 tokens against a token-by-token reference."""
    raise typer.Exit(int(not _meets_target(_runner("gla", kernel, "cuda:0", timed), "long", ["pass", "pass"])))


@app.command()
def recurrence(device: str = "cpu") -> None:
    """Give the cost of checking a recurrence of 256 tokens, in runs of its reference."""
    runner, met = _runner("gla", "chunks", device, timed=False), []
    for case in (case for name, case in runner.op.cases().items() if name.startswith("small")):
        runner.run(case)  # pays for imports, and for the extra calls of a kernel's first case
        outcome, seconds = _judge(runner, case)
        fixture = runner.fixture(case)
        inputs = fixture.set_up().inputs
        once = statistics.median(
            _seconds(lambda inputs=inputs: invoke(runner.op.reference, inputs), runner.device)  # type: ignore[misc]
            for _ in range(9)
        )
        print(f"    {seconds / once:.0f} runs of the reference, which takes {1000 * once:.1f} ms")
        met.append(outcome.status == "pass" and (seconds / once <= MAX_REFERENCE_RUNS or not case.backward))
    raise typer.Exit(int(not all(met)))


if __name__ == "__main__":
    app()
