"""Dtypes by their short names, which need no torch."""

from typing import TYPE_CHECKING, NamedTuple

from .errors import unknown

if TYPE_CHECKING:
    import torch


class _Dtype(NamedTuple):
    torch_name: str
    itemsize: int


_DTYPES = {
    "fp16": _Dtype("float16", 2),
    "bf16": _Dtype("bfloat16", 2),
    "fp32": _Dtype("float32", 4),
    "fp64": _Dtype("float64", 8),
    **{f"{kind}{bits}": _Dtype(f"{kind}{bits}", bits // 8) for kind in ("uint", "int") for bits in (8, 16, 32, 64)},
    "bool": _Dtype("bool", 1),
}
_ALIASES = {
    **{dtype.torch_name: name for name, dtype in _DTYPES.items()},
    **{"half": "fp16", "float": "fp32", "double": "fp64", "short": "int16", "int": "int32", "long": "int64"},
    **{"f16": "fp16", "f32": "fp32", "f64": "fp64"},
}

FLOATS = ("fp16", "bf16", "fp32", "fp64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")


def parse(spelling: object) -> str:
    """The short name for `bf16`, `BF16`, `bfloat16`, `torch.bfloat16` or the torch dtype itself."""
    text = str(spelling).strip().lower().removeprefix("torch.")
    name = _ALIASES.get(text, text)
    if name not in _DTYPES:
        raise unknown("dtype", str(spelling), _DTYPES, _ALIASES)
    return name


def itemsize(name: str) -> int:
    return _DTYPES[name].itemsize


def to_torch(name: str) -> "torch.dtype":
    import torch

    dtype: torch.dtype = getattr(torch, _DTYPES[name].torch_name)
    return dtype
