"""Values that a table's author may not have thought of. Each function changes a tensor of random floats."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_OUTLIER = 3000.0


class HardValues(NamedTuple):
    change: Callable[[Any], Any]
    at_once: bool = False  # in every input; otherwise in one at a time
    masks: bool = False
    not_in: tuple[str, ...] = ()  # dtypes that are too narrow


def _in_rows(change: Callable[[Any, int], object]) -> Callable[[Any], Any]:
    """`change` writes to a matrix of all the rows, and is told their length."""

    def changed(values: Any) -> Any:
        rows = values.reshape(-1, *values.shape[-1:] or [1]).clone()
        change(rows, rows.shape[1])
        return rows.reshape(values.shape)

    return changed


def _leading(value: float) -> Callable[[Any], Any]:
    """Blocks of any size up to most of the row, and never the whole of it."""

    def fill(rows: Any, length: int) -> None:
        rows[::3, : length - max(length // 16, 1)] = value
        rows[1::3, : length // 2] = value

    return _in_rows(fill)


def _zero_rows(rows: Any, length: int) -> None:
    rows[::3] = 0


def _infinities(rows: Any, length: int) -> None:
    """A row has one sign, so that its sum is no NaN."""
    rows[::3, length // 3 :: 7] = math.inf
    rows[1::3, length // 3 :: 7] = -math.inf


def _outliers(rows: Any, length: int) -> None:
    rows[::3, -1] = _OUTLIER
    rows[1::3, length // 2] = -_OUTLIER


_FP8 = ("fp8_e4m3", "fp8_e4m3fnuz", "fp8_e5m2", "fp8_e5m2fnuz")
_NO_INFINITY = tuple(each for each in _FP8 if each != "fp8_e5m2")

HARD_VALUES = {
    "large": HardValues(lambda x: x * 100, at_once=True),
    "huge": HardValues(lambda x: x * 1e4, at_once=True, not_in=_FP8),
    "small": HardValues(lambda x: x * 1e-3, at_once=True, not_in=_FP8),
    "tiny": HardValues(lambda x: x * 1e-6, at_once=True, not_in=("fp16", *_FP8)),
    "negative": HardValues(lambda x: x - 120, not_in=_FP8),
    "leading-inf": HardValues(_leading(-math.inf), masks=True, not_in=_NO_INFINITY),
    "infinities": HardValues(_in_rows(_infinities), not_in=_NO_INFINITY),
    "zero-rows": HardValues(_in_rows(_zero_rows)),
    "zero-blocks": HardValues(_leading(0)),
    "ties": HardValues(lambda x: (x / x.abs().mean()).round() * x.abs().mean().log2().round().exp2(), at_once=True),
    "outliers": HardValues(_in_rows(_outliers), not_in=_FP8),
}
