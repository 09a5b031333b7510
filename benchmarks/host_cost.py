"""The host cost of a small call whose length has never been seen, beside torch's. `kbench run` repeats one call.

    python -m benchmarks.host_cost [DEVICE]

The two take turns. The figure is a mean, so that it includes the few calls for which Python makes a launch plan.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kbench import kernels

_ROUNDS, _CALLS_PER_ROUND = 40, 50
_MAX_COST_RATIO = 1.5  # the target: our host time over torch's
_MAX_ELEMENTS = _ROUNDS * _CALLS_PER_ROUND + 1

Arguments = Callable[[int], tuple[Any, ...]]  # makes a call's arguments for a length


def calls(device: str) -> dict[str, tuple[Callable[..., object], Callable[..., object], Arguments]]:
    x, y = (torch.randn(_MAX_ELEMENTS, 16, device=device) for _ in range(2))
    flat, ints, mask, sequence = x.flatten(), x.int().flatten(), (x < 9).flatten(), y.flatten().sort().values
    return {
        "sub": (kernels.sub, torch.sub, lambda n: (flat[:n], sequence[:n])),
        "sub, a number": (kernels.sub, torch.sub, lambda n: (flat[:n], n / 7)),
        "sub, a value per column": (kernels.sub, torch.sub, lambda n: (x[:n], y[0])),
        "sub, transposed": (kernels.sub, torch.sub, lambda n: (x[:n], flat[: 16 * n].view(16, n).t())),
        "sub, with a gradient": (kernels.sub, torch.sub, lambda n: (flat[:n].requires_grad_(), sequence[:n])),
        "sub_": (kernels.sub_, torch.Tensor.sub_, lambda n: (flat[:n].clone(), sequence[:n])),
        "sub_tile": (kernels.sub_tile, torch.sub, lambda n: (x[:n], 3)),
        "add_constant": (kernels.add_constant, torch.add, lambda n: (ints[:n], 7)),
        "searchsorted": (kernels.searchsorted, torch.searchsorted, lambda n: (sequence[:n], flat[:n])),
        "is_all_true": (kernels.is_all_true, torch._is_all_true, lambda n: (mask[:n],)),
    }


def seconds(function: Callable[..., object], each_call: list[tuple[Any, ...]], device: str) -> float:
    if device != "cpu":
        torch.cuda.synchronize()
    began = time.perf_counter()
    for arguments in each_call:
        function(*arguments)
    return time.perf_counter() - began


def main(device: str = "cuda" if torch.cuda.is_available() else "cpu") -> int:
    kernels.prewarm(dtypes=[torch.float32, torch.int32], device=device)
    worst, timed = 0.0, partial(seconds, device=device)
    for name, (ours, torchs, of_length) in calls(device).items():
        for function in 2 * (ours, torchs):  # compiles what prewarm does not
            timed(function, [of_length(length) for length in (1, 2, 16, 17, 40, _MAX_ELEMENTS)])
        totals = {ours: 0.0, torchs: 0.0}
        for first in range(_ROUNDS):
            each_call = [of_length(length) for length in range(first + 1, _MAX_ELEMENTS, _ROUNDS)]
            for function in (ours, torchs)[:: (-1) ** first]:
                totals[function] += timed(function, each_call)
        own, theirs = (1e6 * total / (_ROUNDS * _CALLS_PER_ROUND) for total in totals.values())
        worst = max(worst, own / theirs)
        print(f"{name:24} {own:6.2f} µs, torch {theirs:6.2f} µs: {own / theirs:.2f}x", flush=True)
    return int(worst > _MAX_COST_RATIO)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
