"""Measures the peak memory of checking and timing a large case on a GPU, over the bytes of the call's own tensors."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import torch.nn.functional as F
import typer

from kbench._compat.interception import without_modes
from kbench.check.checker import Checker
from kbench.check.fixture import Fixture
from kbench.formats.tables import UserTable
from kbench.model.implementation import Rules
from kbench.model.job import Settings
from kbench.spec import Call, Op, Tensor, sweep
from kbench.timing.ceiling import bytes_read
from kbench.timing.measure import measure
from kbench.timing.rounds import no_turns

MAX_PEAK_RATIO = 2.5  # the target: peak memory over the bytes of the call's tensors
COLUMNS = 4096
_ROWS_AT_ONCE = 4096


class Trial(NamedTuple):
    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    call: Callable[[int], Call]  # for so many rows of bf16 in all


def _by_rows(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], torch.Tensor]:
    """Returns a kernel that applies `function` to blocks of rows, so that it needs little memory beyond its result."""

    def kernel(x: torch.Tensor) -> torch.Tensor:
        first = function(x[:1])
        out = first.new_empty(len(x), *first.shape[1:])
        with without_modes():  # or the guards would keep the temporaries
            for rows, target in zip(x.split(_ROWS_AT_ONCE), out.split(_ROWS_AT_ONCE), strict=True):
                target.copy_(function(rows))
        return out

    return kernel


def _softmax(x: torch.Tensor) -> torch.Tensor:
    weights = (x.float() - x.amax(-1, keepdim=True)).exp().to(x.dtype)
    return weights * (1 / weights.sum(-1, keepdim=True, dtype=torch.float32)).to(x.dtype)


def _rms_norm_in_fp32(x: torch.Tensor) -> torch.Tensor:
    return (x.float() * x.float().square().mean(-1, keepdim=True).add(1e-6).rsqrt()).to(x.dtype)


def _one(rows: int, **options: Any) -> Call:
    return Call(Tensor((rows, COLUMNS), "bf16", **options))


def _two(rows: int) -> Call:
    return Call(*(Tensor((rows // 2, COLUMNS), "bf16") for _ in range(2)))


TRIALS = {
    "sub": Trial(torch.sub, torch.sub, _two),
    "sub in place": Trial(torch.Tensor.sub_, torch.Tensor.sub_, _two),
    "softmax": Trial(partial(torch.softmax, dim=-1), _by_rows(_softmax), _one),
    "row sum": Trial(partial(torch.sum, dim=-1), _by_rows(lambda x: x.view(-1, 64, 64).sum(1).sum(1)), _one),
    "silu, backward": Trial(F.silu, lambda x: F.silu(x), lambda rows: _one(rows // 2, requires_grad=True)),
    "rms_norm, with a reference in fp32": Trial(_rms_norm_in_fp32, _by_rows(_rms_norm_in_fp32), _one),
}


def _measure(trial: Trial, gigabytes: float) -> tuple[float, float]:
    """Returns the peak memory of checking and timing, and of the reference alone, as multiples of the call's bytes."""
    rows, device = int(gigabytes * 1e9 / 2 / COLUMNS), torch.device("cuda:0")
    op = Op(trial.reference, sweeps=[sweep("large", call=lambda: trial.call(rows))])
    *_, case = op.cases().values()
    torch.cuda.reset_peak_memory_stats()
    checker = Checker(Fixture(op, case, trial.kernel, device, 0, Rules()))
    checker.check()
    measure(checker, UserTable("trial", Path(__file__)), Settings(is_revisit=True), no_turns)  # keeps the peak
    peak, own = torch.cuda.max_memory_allocated(), bytes_read(checker.fixture.guarded.inputs, ()) + checker.output_bytes
    fixture = checker.fixture
    del checker, fixture.guarded
    values = fixture.values(0)
    torch.cuda.reset_peak_memory_stats()
    fixture.expect(0, values)
    return peak / own, torch.cuda.max_memory_allocated() / own


def main(
    names: Annotated[list[str] | None, typer.Argument(help="Trials; all by default.")] = None, gigabytes: float = 8
) -> None:
    """Exits 1 if a trial needs more than the target, not counting the temporaries of its reference."""
    is_well = True
    for name in names or TRIALS:
        began = time.monotonic()
        whole, alone = _measure(TRIALS[name], gigabytes)
        print(f"{name}: {whole:.2f} times, and the reference alone {alone:.2f}; {time.monotonic() - began:.0f} s")
        is_well &= whole - (alone - 1) <= MAX_PEAK_RATIO
        torch.cuda.empty_cache()
    raise typer.Exit(int(not is_well))


if __name__ == "__main__":
    typer.run(main)
