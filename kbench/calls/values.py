"""Draws the kinds of random data that a table can ask for, each as a flat tensor."""

import math
from collections.abc import Callable

import torch

from ..model.values import Between, Mask, Offsets, Random

Draw = Callable[[int, torch.dtype, torch.Generator], torch.Tensor]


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


def draw_values(kind: Random, scale: float, dtype: torch.dtype, generator: torch.Generator, count: int) -> torch.Tensor:
    if dtype.is_complex:
        return draw_values(kind, scale, dtype.to_real(), generator, 2 * count).view(dtype)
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
