"""Tries a test's own assertion on other results than its kernel's, to find out if it is vacuous, loose or flaky."""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import torch

from .._compat.overrides import without_function_modes
from ..calls.torch_state import full_precision
from ..numerics import elements
from ..numerics.reference_outputs import GraphOutputs
from ..numerics.structure import roundoff_of
from .comparisons import Comparison
from .findings import Finding, Kind

_MAX_MEASURED_ERROR = 0.25  # in RMS; a test that measures a larger difference does not expect the two to be equal
_TRIED_ERRORS = (0.5, 0.2, 0.1, 0.05, 0.01, 0.001)  # relative, the largest first
_LOOSE_FACTOR = 12  # times a right result's RMS error; in bf16 that is about 4%
_RTOL_IN_ROUNDOFFS, _ATOL_HEADROOM = 4, 3  # of the suggested tolerance, which has to hold for other seeds too
_FAST_MATH = 16  # in fp32 and fp64, the roundings that a GPU's approximations and another order of a sum may add


def is_an_equality(comparison: Comparison) -> bool | None:
    """Whether a comparison demands that its sides be close. None if its helper cannot be called again to find out.

    `assert_not_close` rejects equal tensors, and `check_shape` accepts NaNs. A measured difference must be small.
    """
    if not comparison.sides:
        return True
    left, right = (each.tensor for each in comparison.sides)
    if not (criterion := comparison.criterion):
        left, right = (each.to(left.device).double().nan_to_num(0, 0, 0) for each in (left, right))
        return bool((left - right).norm() <= _MAX_MEASURED_ERROR * right.norm())
    with _silenced():
        if not criterion(left, right):
            return None
        others = (torch.full_like(left, each) for each in (torch.nan, torch.finfo(left.dtype).max))
        return criterion(right.to(left), right) and not all(criterion(each, right) for each in others)


def with_trials(
    finding: Finding, comparison: Comparison, kernel_side: int, standard: GraphOutputs, name: str, may_be_flaky: bool
) -> Finding:
    """Returns the finding on a right kernel, with any fault of its assertion and a tolerance that would do."""
    assert comparison.sides
    criterion, sides = comparison.criterion, [each.tensor for each in comparison.sides]
    got, expected = sides[kernel_side], standard.outputs[name]

    def passes(result: torch.Tensor) -> bool:
        pair = [result.to(got) if at == kernel_side else each for at, each in enumerate(sides)]
        with _silenced():
            return bool(criterion and criterion(*pair))

    def is_wrong(result: torch.Tensor) -> bool:
        with without_function_modes(), full_precision(expected.device):
            return not standard.accepts({name: result})

    if not criterion:
        return finding
    with without_function_modes(), full_precision(expected.device):
        # To simulate a large call would take several times as long as the rest of its audit.
        right = standard.right_answers(name) if standard.whole.terms[0].graph.largest <= elements.LARGE else []
        reference, results = sides[1 - kernel_side], [*right, got.to(expected)]
        rounding = max(roundoff_of(expected.dtype) / 2, *(_rms_error(each, expected) for each in results))
    kinds, largest = [], 0.0
    if passes(zeros := torch.zeros_like(expected)):
        # To prove a result wrong takes every simulated run, so only one that is anywhere near rounding gets that.
        is_far = _rms_error(zeros, expected) >= _LOOSE_FACTOR * rounding
        kinds += [Kind.VACUOUS] if is_far or is_wrong(zeros) else []
    else:
        tried = (each for each in _TRIED_ERRORS if each >= _LOOSE_FACTOR * rounding)
        largest = next((each for each in tried if passes(expected * (1 + each))), 0.0)
        kinds += [Kind.LOOSE] if largest and _rms_error(zeros, expected) else []  # an infinity cannot be too large
    if may_be_flaky and any(not passes(each) and not is_wrong(each) for each in right):
        kinds.append(Kind.FLAKY)
    tolerance = _tolerance_for(results, reference) if kinds else None
    return finding._replace(kinds=(*finding.kinds, *kinds), passes_error=largest, tolerance=tolerance)


def _rms_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    wanted = expected.double().nan_to_num(0, 0, 0)
    return float((result.double().nan_to_num(0, 0, 0) - wanted).norm()) / (float(wanted.norm()) or 1.0)


def _tolerance_for(results: Sequence[torch.Tensor], reference: torch.Tensor) -> tuple[float, float]:
    """Returns an atol and an rtol, as `torch.allclose` takes them, that these right results meet with room to spare."""
    roundoff = roundoff_of(results[0].dtype) * (_FAST_MATH if results[0].itemsize > 2 else 1)
    rtol, wanted = _rounded_up(_RTOL_IN_ROUNDOFFS * roundoff), reference.double()
    excess = ((each.double() - wanted).abs() - rtol * wanted.abs() for each in results)
    typical = float(wanted.nan_to_num(0, 0, 0).square().mean().sqrt())
    atol = max(roundoff * typical, *(float(x.nan_to_num(0, 0, 0).max()) for x in excess))
    return _rounded_up(_ATOL_HEADROOM * atol), rtol


def _rounded_up(number: float) -> float:
    """Rounds up to one significant digit."""
    unit = 10.0 ** math.floor(math.log10(number)) if number else 1.0
    return float(f"{math.ceil(number / unit) * unit:.1g}")


@contextmanager
def _silenced() -> Iterator[None]:
    """Hides what a helper prints, logs or warns of, since these calls are not the test's."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
