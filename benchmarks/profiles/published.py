"""A table of FlagAttention and three of Triton's tutorials, as published, at sizes that fill a GPU.

Python's path must hold `flag_attn/` and `tutorials/`, from the revisions that docs/performance.md names.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import triton
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from benchmarks.corpus.entry import published
from benchmarks.corpus.libraries.tutorials import LAYER_NORM, MATMUL, SOFTMAX, load
from kbench.spec import Call, Op, Sweep, Tensor, sweep

SIDE = 4096


def _one_case(*shapes: tuple[int, ...]) -> list[Sweep]:
    return [sweep("large", call=lambda dtype: Call(*(Tensor(each, dtype) for each in shapes)), dtype=["fp16"])]


def _tuner() -> Any:
    return load(MATMUL, "matmul").__globals__["matmul_kernel"]


def _with_first_configuration(a: torch.Tensor, b: torch.Tensor) -> Any:
    del _tuner().configs[1:]
    return load(MATMUL, "matmul")(a, b)


def product_with(changes: Iterable[Mapping[str, int]]) -> Callable[[], object]:
    """Returns a call of the tutorial's product, whose configurations are its first one with each of `changes`."""
    first = _tuner().configs[0].all_kwargs()
    _tuner().configs = [
        triton.Config({x: y for x, y in values.items() if x.isupper()}, values["num_warps"], values["num_stages"])
        for values in (first | dict(each) for each in changes)
    ]
    return partial(load(MATMUL, "matmul"), *torch.randn(2, SIDE, SIDE, device="cuda", dtype=torch.float16))


def autotuned(axes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Returns the values of `axes` that `triton.autotune` chooses for the tutorial's product."""
    product_with(dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values()))()
    return {name: _tuner().best_config.all_kwargs()[name] for name in axes}


ATTENTION = Op(
    name="attention",
    reference=lambda q, k, v: scaled_dot_product_attention(q, k, v, is_causal=True),
    sweeps=_one_case(*[(2, 16, 2048, 128)] * 3),
    impls={"published": published("flag_attn:flash_attention", causal=True)},
)
PRODUCT = Op(
    name="matmul",
    reference=torch.mm,
    sweeps=_one_case((SIDE, SIDE), (SIDE, SIDE)),
    impls={"published": lambda a, b: load(MATMUL, "matmul")(a, b), "one_configuration": _with_first_configuration},
)
NORM = Op(
    name="layer_norm",
    reference=lambda x, weight, bias: layer_norm(x, weight.shape, weight, bias),
    sweeps=_one_case((SIDE, SIDE), (SIDE,), (SIDE,)),
    impls={"published": lambda x, weight, bias: load(LAYER_NORM, "layer_norm")(x, weight.shape, weight, bias, 1e-5)},
)
ROWS = Op(
    name="softmax",
    reference=lambda x: x.softmax(-1),
    sweeps=_one_case((SIDE, SIDE)),
    impls={"published": lambda x: load(SOFTMAX, "softmax")(x)},
)
