"""Makes the data that a table asks for: draws each kind of random values as a flat tensor, and converts given ones."""

import math
from collections.abc import Callable, Sequence

import torch

from ..model import dtypes
from ..model.call import Tensor
from ..model.microscaling import E8M0_EXPONENTS, exponents_between
from ..model.values import Between, Mask, Offsets, Random
from . import fp4

Draw = Callable[[int, torch.dtype, torch.Generator], torch.Tensor]

_FP4_STD = 3  # of "normal" values, at which each of the 16 codes has a share of 3% or more
# By kind of values. Most neighbouring blocks get different scales, and yet none is lost in the sum of the others.
_E8M0_EXPONENTS = {"normal": range(-2, 3), "large": range(5, 10), "small": range(-12, -7)}
_E8M0_SPECIAL_EXPONENTS = (-127, -126, -1, 0, 1, 126, 127, 128)  # the last is NaN


def _whole_range(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    """Draws random bits, which give every integer, and floats of every exponent with NaN among them."""
    words = torch.empty(count * dtype.itemsize // 8 + 1, dtype=torch.int64, device=generator.device)
    words.random_(-(2**63), None, generator=generator)
    return words.view(torch.int8)[:count] < 0 if dtype is torch.bool else words.view(dtype)[:count]


def _normal(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    """Draws standard normal floats, or integers from their whole range."""
    if not dtype.is_floating_point:
        return _whole_range(count, dtype, generator)
    drawn_as = torch.promote_types(dtype, torch.float32)
    return torch.randn(count, dtype=drawn_as, device=generator.device, generator=generator).to(dtype)


def _special(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    """Draws edge values: zeros, subnormals, the largest values, infinities and NaN."""
    pool: list[float]
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        subnormals = [info.tiny * info.eps, info.tiny * (1 - info.eps)]
        magnitudes = [0.0, *subnormals, info.tiny, info.eps / 2, 1.0, 1 + info.eps, info.max, math.inf]
        pool = [*magnitudes, *(-each for each in magnitudes), math.nan]
    else:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        pool = [low, low + 1, max(low, -1), 0, 1, high // 2, high // 2 + 1, high - 1, high]
    picks = torch.randint(len(pool), (count,), device=generator.device, generator=generator)
    return torch.tensor(pool, dtype=dtype, device="cpu")[picks.cpu()].to(generator.device)


def _between(bounds: Between, count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    if dtype.is_floating_point:
        drawn = torch.empty(count, dtype=torch.promote_types(dtype, torch.float32), device=generator.device)
        return drawn.uniform_(bounds.low, bounds.high, generator=generator).to(dtype)
    low, high = math.ceil(bounds.low), min(math.ceil(bounds.high), 2**63 - 1)
    return torch.randint(low, high, (count,), device=generator.device, generator=generator).to(dtype)


def _subnormal(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    """Draws floats on both sides of the smallest normal one, which flush-to-zero would lose."""
    return (_normal(count, torch.float64, generator) * torch.finfo(dtype).tiny).to(dtype)


def _scaled(scale: float, shift: float = 0) -> Draw:
    def draw(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
        return (_normal(count, torch.promote_types(dtype, torch.float32), generator) * scale + shift).to(dtype)

    return draw


def _uniform(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    return torch.rand(count, device=generator.device, generator=generator).to(dtype)


def _log_normal(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    return (2 * _normal(count, torch.float32, generator)).exp().to(dtype)


def _duplicates(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    """Draws from a hundred distinct values, which are exact in every dtype."""
    return torch.randint(100, (count,), dtype=torch.int8, device=generator.device, generator=generator).to(dtype)


def _small_integers(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    pool = torch.tensor([1, 2, 3, -1, -2, -3] if dtype.is_signed else [1, 2, 3], device=generator.device)
    return pool[torch.randint(len(pool), (count,), device=generator.device, generator=generator)].to(dtype)


def _uniform_integers(count: int, dtype: torch.dtype, generator: torch.Generator) -> torch.Tensor:
    return torch.randint(128, (count,), dtype=torch.int16, device=generator.device, generator=generator).to(dtype)


_DRAWS: dict[str, Draw] = {
    "normal": _normal,
    "large": _scaled(100),  # overflows exp, and a square in fp16
    "small": _scaled(1e-3),  # where an epsilon matters
    "negative": _scaled(1, -120),  # a masked lane read as zero is the maximum, and a one-pass variance cancels
    "uniform": _uniform,
    "log-normal": _log_normal,
    "duplicates": _duplicates,
    "range": _whole_range,
    "special": _special,
    "subnormal": _subnormal,
    "probabilities": _scaled(2),  # their logarithms
}
_BY_DTYPE = ("range", "special", "subnormal")
# These floats lie below 1, and as integers they would all be zero.
_INTEGER_DRAWS: dict[str, Draw] = {"small": _small_integers, "subnormal": _small_integers, "uniform": _uniform_integers}


def _fp4_values(kind: Random, generator: torch.Generator, count: int) -> torch.Tensor:
    """Draws fp32 numbers that are to be rounded to fp4."""
    if kind in ("range", "special"):  # each code is an edge of some kind
        codes = _whole_range(count // 2, torch.uint8, generator)
        return fp4.unpacked(codes.view(fp4.PACKED)).float()
    if kind == "subnormal":  # the smallest normal value is 1
        return _normal(count, torch.float32, generator)
    return draw_values(kind, _FP4_STD if kind == "normal" else 1, torch.float32, generator, count)


def _e8m0_values(kind: Random, generator: torch.Generator, count: int) -> torch.Tensor:
    """Draws positive fp32 numbers that are to be rounded to e8m0."""
    exponents: Sequence[int]
    if kind == "log-normal":
        return _log_normal(count, torch.float32, generator)
    if isinstance(kind, Between):
        exponents = exponents_between(kind)
    else:
        exponents = {**_E8M0_EXPONENTS, "special": _E8M0_SPECIAL_EXPONENTS, "range": range(-127, 129)}[str(kind)]
    pool = [2.0**each if each in E8M0_EXPONENTS else math.nan for each in exponents]
    picks = torch.randint(len(pool), (count,), device=generator.device, generator=generator)
    return torch.tensor(pool, dtype=torch.float32, device=generator.device)[picks]


def draw_values(kind: Random, scale: float, dtype: torch.dtype, generator: torch.Generator, count: int) -> torch.Tensor:
    if dtype.is_complex:
        return draw_values(kind, scale, dtype.to_real(), generator, 2 * count).view(dtype)
    if dtype is fp4.PACKED:
        return fp4.packed(_fp4_values(kind, generator, 2 * count).mul_(scale))
    if dtype is torch.float8_e8m0fnu:
        limits = torch.finfo(dtype)
        return _e8m0_values(kind, generator, count).mul_(scale).clamp_(limits.min, limits.max).to(dtype)
    is_fp8 = dtype.is_floating_point and dtype.itemsize == 1
    if scale != 1 or (is_fp8 and kind not in _BY_DTYPE):
        wide = draw_values(kind, 1, torch.float64 if dtype is torch.float64 else torch.float32, generator, count)
        most = torch.finfo(dtype).max
        return wide.mul_(scale).clamp_(-most, most).to(dtype)
    if isinstance(kind, Between):
        return _between(kind, count, dtype, generator)
    if isinstance(kind, Mask):
        return (_uniform(count, torch.float32, generator) < kind.share).to(dtype)
    if isinstance(kind, Offsets):
        return _between(Between(0, kind.total + 1), count, dtype, generator)
    if dtype is torch.bool:  # any other kind would be all true or all false
        return _whole_range(count, dtype, generator)
    return (_DRAWS if dtype.is_floating_point else _DRAWS | _INTEGER_DRAWS)[kind](count, dtype, generator)


def listed_values(spec: Tensor) -> torch.Tensor:
    """Returns the elements that a table lists for a tensor, in that tensor's shape."""
    dtype = dtypes.to_torch(spec.dtype)
    if spec.dtype not in dtypes.MICROSCALING:
        return torch.as_tensor(spec.values, dtype=dtype).reshape(spec.shape)
    is_list = isinstance(spec.values, Sequence)  # an array keeps its dtype, which says whether it holds bytes
    values = torch.as_tensor(spec.values, dtype=torch.float32 if is_list else None)
    return converted(values.reshape(-1), dtype).reshape(spec.shape)


def converted(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Returns a tensor in a form that `copy_` can write to one of `dtype`. Only fp4 and e8m0 need any change.

    For both, uint8 is taken as their bytes, which is how files often hold them. Other numbers for fp4 are its values,
    two for each element.
    """
    if values.dtype is torch.uint8 and dtype in (fp4.PACKED, torch.float8_e8m0fnu):
        return values.view(dtype)
    if dtype is not fp4.PACKED:
        return fp4.unpacked(values)
    return values if values.dtype is dtype else fp4.packed(values)


def arrange_rows(kind: Random, drawn: torch.Tensor, generator: torch.Generator) -> torch.Tensor | None:
    """Turns drawn values into probabilities or offsets along the last dimension. Returns None for other kinds."""
    if kind == "probabilities":
        return drawn.to(torch.float64 if drawn.itemsize == 8 else torch.float32).softmax(-1)
    if not isinstance(kind, Offsets):
        return None
    parts = drawn.shape[-1] - 1
    least = int(kind.total >= parts)  # an empty sequence has no softmax or mean
    starts = torch.randint(kind.total - least * parts + 1, drawn.shape, device=drawn.device, generator=generator)
    starts = starts.sort().values + least * torch.arange(parts + 1, device=drawn.device)
    starts[..., 0], starts[..., -1] = 0, kind.total
    return starts
