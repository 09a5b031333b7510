"""The form of a result: its structure, and each tensor's type, shape, dtype, device and strides."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...calls.dispatch import PLAIN_TYPES, is_plain
from ...calls.outputs import Effects, as_number, has_elements, returned
from ...model.call import RESULT
from ...model.outcome import Cause
from ...model.stops import WrongResult
from ..series import KernelCall
from .guard import Guard

FORM: dict[str, Callable[[torch.Tensor], object]] = {
    "shape": lambda tensor: list(tensor.shape),
    "dtype": lambda tensor: tensor.dtype,
    "device": lambda tensor: tensor.device,
    "storage": lambda tensor: tensor.layout,
}


class ResultForm(Guard):
    """Fails a result whose form is not the reference's. Strides count only for a strict kernel's forward."""

    def inspect(self, call: KernelCall) -> None:
        # Autograd gives a gradient the strides that it needs.
        strict = call.fixture.rules.strict and not call.fixture.case.backward
        _compare_results(call.result, call.expected.result, strict)


def _compare_results(got: Any, expected: Any, strict: bool) -> None:
    candidate, reference = returned(got), returned(expected)
    if candidate.keys() != reference.keys():
        words = f"returned {_sketch(got)}, where the reference returns {_sketch(expected)}"
        has_effects = isinstance(got, Effects) or isinstance(expected, Effects)
        if has_effects or _sketch(got) == _sketch(expected):
            odd = min(candidate.keys() ^ reference.keys())
            who = "the reference" if odd in reference else "the kernel"
            words = f"only {who} {'assigns or returns' if has_effects else 'returns'} {odd}"
        raise WrongResult(Cause.WRONG_FORM, words)
    for name, wanted in reference.items():
        actual = candidate[name]
        if not isinstance(wanted, torch.Tensor):
            _compare_other_than_tensors(name, as_number(actual), as_number(wanted))
            continue
        if type(actual) not in (*PLAIN_TYPES, type(wanted)):  # a subclass can compute on demand
            raise WrongResult(Cause.WRONG_FORM, f"returned {type(actual).__name__}{_within(name)}, not a plain tensor")
        for what, read in FORM.items():
            if read(actual) != read(wanted):
                raise WrongResult(
                    Cause.WRONG_FORM, f"wrong {what}{_within(name)}: got {read(actual)}, expected {read(wanted)}"
                )
        if strict and is_plain(actual) and actual.stride() != wanted.stride():
            strides = f"got {list(actual.stride())}, expected {list(wanted.stride())}"
            raise WrongResult(Cause.WRONG_FORM, f"wrong strides{_within(name)}: {strides}")


def _compare_other_than_tensors(name: str, actual: Any, wanted: Any) -> None:
    """Compares types, and constants such as strings. The `Values` guard compares numbers and arrays."""
    if type(actual) is not type(wanted) or (isinstance(wanted, np.ndarray) and _sketch(actual) != _sketch(wanted)):
        raise WrongResult(Cause.WRONG_FORM, f"{name} is {_sketch(actual)}, not {_sketch(wanted)}")
    if not (has_elements(actual) and has_elements(wanted)) and actual != wanted:
        raise WrongResult(Cause.WRONG_FORM, f"{name} is {actual!r:.80}, not {wanted!r:.80}")


def _within(name: str) -> str:
    return "" if name == RESULT else f" in {name}"


def _sketch(value: Any) -> str:
    """Describes a value's structure in a few words, such as "3 values"."""
    if isinstance(value, dict):
        return f"a dict of {', '.join(map(str, value))}"
    if isinstance(value, list | tuple):
        return f"{len(value)} values"
    if type(value) is np.ndarray:
        return f"an array of {value.dtype} and shape {list(value.shape)}"
    return "a tensor" if type(value) is torch.Tensor else repr(value) if value is None else type(value).__name__
