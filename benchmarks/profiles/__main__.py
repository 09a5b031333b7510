"""Measures `kbench profile` on a GPU. Each proof exits with 1 if it fails. ncu is used if it is on the PATH.

launches   Each launch's time is within 3% or 0.2 µs of torch.profiler's, on slow_kernels.py. Prints the findings.
gains      Each kernel of published.py can be tuned. Prints what that gains.
autotune   On 50 configurations and from cold caches, --tune takes half the time of triton.autotune.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch

from ..kernel_time import agrees, profiled_us
from . import published, slow_kernels

_MAX_SLOWER_WINNER = 0.03  # about what a kernel time varies by

Axes = Mapping[str, Sequence[int]]
_TILES = (16, 32, 64, 128, 256)
_FIFTY: Axes = {"BLOCK_SIZE_M": _TILES, "BLOCK_SIZE_N": _TILES, "num_warps": (4, 8)}
_AXES: dict[str, Axes] = {
    "attention": {"BLOCK_M": (64, 128), "BLOCK_N": (32, 64, 128), "num_warps": (4, 8), "num_stages": (2, 3)},
    "matmul": {"BLOCK_SIZE_K": (32, 64, 128), "GROUP_SIZE_M": (4, 8, 16), "num_stages": (3, 4)},
    "layer_norm": {"BLOCK_SIZE": (1024, 2048, 4096), "num_warps": (2, 4, 8, 16)},
    "softmax": {"num_warps": (2, 4, 8, 16), "num_stages": (1, 2, 4)},
}


def profile(table: str, *arguments: str, axes: Axes | None = None) -> list[dict[str, Any]]:
    """Runs the command, and returns the cases of its JSON."""
    tune = [f"--tune={name}={','.join(map(str, values))}" for name, values in (axes or {}).items()]
    command = [sys.executable, "-m", "kbench", "profile", "--cases", table, "--format=json", *arguments, *tune]
    return list(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)["cases"])


def launches() -> bool:
    is_met, cases = True, profile(slow_kernels.__file__)
    x = torch.randn(4096, 4096, device="cuda")
    for case in cases:
        print(f"{case['backend']}: {case['findings']}")
        for step, expected in zip(
            case["steps"], profiled_us(partial(slow_kernels.IMPLS[case["backend"]], x)), strict=True
        ):
            is_close = agrees(step["us"], expected)
            print(f"  {step['name'][:40]:40} {step['us']:9.2f} {expected:9.2f}{'' if is_close else '  MISSED'}")
            is_met &= is_close
    return is_met


def gains() -> bool:
    is_met = True
    with ThreadPoolExecutor() as threads:  # kbench's processes take turns at timing
        found = threads.map(lambda op: profile(published.__file__, op, "--backend=published", axes=_AXES[op]), _AXES)
    for op, (case,) in zip(_AXES, found, strict=True):
        print(f"{op}: {case['status']}, {case['time_us']} µs against torch's {case['ref_us']}; {case['findings']}")
        for tuning in case["tunings"]:
            verdicts = [each["verdict"] for each in tuning["tried"]]
            print(f"  {tuning['best']}: {tuning['remeasured_us']}; {verdicts.count('right')} of {len(verdicts)} right")
        print(*(f"  {each}\n" for each in case["notes"]), end="", sep="")
        is_met &= bool(case["tunings"])
    return is_met


def _from_cold_cache(work: Callable[[], Any]) -> tuple[Any, float]:
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        began = time.perf_counter()
        result = work(), time.perf_counter() - began
    del os.environ["TRITON_CACHE_DIR"]
    return result


def autotune() -> bool:
    def in_new_process() -> dict[str, int]:
        with get_context("spawn").Pool(1) as pool:
            return pool.apply(published.autotuned, [_FIFTY])

    command = partial(profile, published.__file__, "matmul", "--backend=one_configuration")
    theirs, their_s = _from_cold_cache(in_new_process)
    (case,), our_s = _from_cold_cache(partial(command, axes=_FIFTY))
    _, untuned_s = _from_cold_cache(command)
    ours = {name: case["tunings"][0]["best"][name] for name in _FIFTY}
    their_us, our_us = (sum(profiled_us(published.product_with([each]))) for each in (theirs, ours))
    print(f"triton.autotune: {their_s:.1f} s; {theirs} takes {their_us:.1f} µs")
    print(f"kbench profile --tune: {our_s:.1f} s, and {untuned_s:.1f} s without --tune; {ours} takes {our_us:.1f} µs")
    return 2 * our_s <= their_s and our_us <= (1 + _MAX_SLOWER_WINNER) * their_us


if __name__ == "__main__":
    proofs = {each.__name__: each for each in (launches, gains, autotune)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("proof", choices=proofs)
    sys.exit(not proofs[parser.parse_args().proof]())
