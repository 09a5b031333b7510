"""Dtypes by their short names, which need no torch."""

from typing import TYPE_CHECKING, NamedTuple

from .errors import unknown

if TYPE_CHECKING:
    import torch


class _Dtype(NamedTuple):
    torch_name: str
    itemsize: int


FP4 = "fp4_e2m1"  # an element is a byte, which holds two values
E8M0 = "e8m0"  # a power of two, which scales a block of an MX format

_DTYPES = {
    "fp16": _Dtype("float16", 2),
    "bf16": _Dtype("bfloat16", 2),
    "fp32": _Dtype("float32", 4),
    "fp64": _Dtype("float64", 8),
    **{f"{kind}{bits}": _Dtype(f"{kind}{bits}", bits // 8) for kind in ("uint", "int") for bits in (8, 16, 32, 64)},
    "bool": _Dtype("bool", 1),
    "fp8_e4m3": _Dtype("float8_e4m3fn", 1),
    "fp8_e5m2": _Dtype("float8_e5m2", 1),
    "fp8_e4m3fnuz": _Dtype("float8_e4m3fnuz", 1),  # AMD's two
    "fp8_e5m2fnuz": _Dtype("float8_e5m2fnuz", 1),
    FP4: _Dtype("float4_e2m1fn_x2", 1),
    E8M0: _Dtype("float8_e8m0fnu", 1),
    "complex64": _Dtype("complex64", 8),
    "complex128": _Dtype("complex128", 16),
}
_ALIASES = {
    **{dtype.torch_name: name for name, dtype in _DTYPES.items()},
    **{"half": "fp16", "float": "fp32", "double": "fp64", "short": "int16", "int": "int32", "long": "int64"},
    **{"f16": "fp16", "f32": "fp32", "f64": "fp64", "cfloat": "complex64", "cdouble": "complex128"},
    **dict.fromkeys(["fp8", "e4m3", "e4m3fn", "fp8e4m3", "fp8e4m3fn", "fp8_e4m3fn", "float8_e4m3"], "fp8_e4m3"),
    **dict.fromkeys(["e5m2", "fp8e5m2"], "fp8_e5m2"),
    **dict.fromkeys(["fp4", "e2m1", "fp4e2m1", "fp4x2", "fp4_e2m1fn_x2", "float4_e2m1", "float4_e2m1fn"], FP4),
    **dict.fromkeys(["ue8m0", "e8m0fnu", "fp8_e8m0", "fp8_e8m0fnu", "float8_e8m0"], E8M0),
}

FLOATS = ("fp16", "bf16", "fp32", "fp64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
FP8 = ("fp8_e4m3", "fp8_e5m2")
MICROSCALING = (FP4, E8M0)
COMPLEX = ("complex64", "complex128")


def parse(spelling: object) -> str:
    """Returns the short name of a dtype, given as `bf16`, `BF16`, `bfloat16`, `torch.bfloat16` or torch's object."""
    text = str(spelling).strip().lower().removeprefix("torch.").replace("-", "_")
    name = _ALIASES.get(text, text)
    if name not in _DTYPES:
        raise unknown("dtype", str(spelling), _DTYPES, _ALIASES)
    return name


def itemsize(name: str) -> int:
    return _DTYPES[name].itemsize


def has_fractions(name: str) -> bool:
    return _DTYPES[name].torch_name.startswith(("float", "bfloat", "complex"))


def has_gradients(name: str) -> bool:
    return name in (*FLOATS, *COMPLEX)


def integers(name: str) -> range:
    """Returns the range of values that an integer or bool dtype holds."""
    count = 2 if name == "bool" else 256 ** itemsize(name)
    return range(-count // 2, count // 2) if name.startswith("int") else range(count)


def to_torch(name: str) -> "torch.dtype":
    import torch

    dtype: torch.dtype = getattr(torch, _DTYPES[name].torch_name)
    return dtype
