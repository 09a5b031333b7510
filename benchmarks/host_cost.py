"""The host cost of a small eager call, beside that of the kernels of an earlier revision, in one process.

    git archive REVISION kernels | tar -x -C /some/folder
    python -m benchmarks.host_cost /some/folder/kernels [DEVICE]

The two take turns, which shows a change of 1% that two runs of `kbench run` cannot. None may be 5% dearer.
"""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from kbench import kernels

_ROUNDS, _CALLS, _MOST = 101, 100, 1.05


def import_earlier(folder: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("earlier_kernels", folder / "__init__.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with mock.patch.object(torch, "library"):  # operators can be registered only once
        spec.loader.exec_module(module)
    return module


def calls(of: Any, device: str) -> dict[str, Callable[[], object]]:
    x, y, out = (torch.randn(16, 64, device=device) for _ in range(3))
    ints, mask, sequence, order = x.int(), x < 9, x[0].sort().values, x[0].argsort()
    found: dict[str, Callable[[], object]] = {
        "sub": partial(of.sub, x, y),
        "sub, scalar": partial(of.sub, x, 3),
        "sub, out": partial(of.sub, x, y, out=out),
        "sub_": partial(of.sub_, out, y),
        "sub_tile": partial(of.sub_tile, x, 3, valid=(8, 32)),
        "add_constant": partial(of.add_constant, ints, 7),
        "searchsorted": partial(of.searchsorted, sequence, y[0]),
        "searchsorted, sorter": partial(of.searchsorted, x[0], y[0], sorter=order),
        "is_all_true": partial(of.is_all_true, mask),
        "searchsorted, stepped out": partial(of.searchsorted, sequence, y[0], out=x.long()[:2].view(-1)[::2]),
        "sub, empty": partial(of.sub, x[:0], y[:0]),
        "sub, a negative view": partial(of.sub, torch._neg_view(x), y),
        # These leave no shortcut.
        "sub, two numbers": partial(of.sub, 2.5, 1),
        "sub_, interleaved": partial(of.sub_, out[:, ::2], out[:, 1::2]),
    }
    if device != "cpu":
        found["add_constant, cuda"] = partial(of.add_constant, ints, 7, backend="cuda")
    memory = torch.randn(_ROUNDS * _CALLS + 9, device=device)
    views = iter([memory[:length] for length in range(1, len(memory))])
    found["sub, a new length"] = lambda: of.sub(view := next(views), view)
    return found


def microseconds(call: Callable[[], object], device: str) -> float:
    if device != "cpu":
        torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return 1e6 * (time.perf_counter() - began) / _CALLS


def main(folder: str, device: str = "cuda" if torch.cuda.is_available() else "cpu") -> int:
    worst, earlier, current = 0.0, calls(import_earlier(Path(folder)), device), calls(kernels, device)
    for name in current:
        sides = earlier[name], current[name]
        for call in sides:
            call()
        rounds = [[microseconds(call, device) for call in sides[:: (-1) ** i]][:: (-1) ** i] for i in range(_ROUNDS)]
        before, after = map(statistics.median, zip(*rounds, strict=True))
        worst = max(worst, ratio := statistics.median(new / old for old, new in rounds))
        print(f"{name:26} {before:6.2f} -> {after:6.2f} µs  {ratio - 1:+.1%}", flush=True)
    return int(worst > _MOST)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
