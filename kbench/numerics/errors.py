"""The plain error figures that a kernel's author compares with their own test."""

import math

import torch

from ..model.outcome import Errors
from . import elements


class ErrorSums:
    """Collects the errors of one output, block by block. Elements that are not finite on both sides are left out."""

    def __init__(self) -> None:
        self._absolute = self._relative = self._largest = self._error_squares = self._value_squares = 0.0
        self._is_complete = True

    def add(self, got: torch.Tensor, exact: torch.Tensor) -> None:
        for window in elements.windows(exact.shape):
            actual, wanted = got[window].double(), exact[window].double()
            self._is_complete &= torch.equal(actual.isfinite(), wanted.isfinite())
            error, size = (actual - wanted).abs_().nan_to_num_(0, 0), wanted.abs().nan_to_num_(0, 0)
            self._absolute = max(self._absolute, float(error.max()))
            self._relative = max(self._relative, float((error / size).nan_to_num_(0, 0).max()))
            self._largest = max(self._largest, float(size.max()))
            self._error_squares += float(error.square_().sum())
            self._value_squares += float(size.square_().sum())

    @property
    def errors(self) -> Errors:
        rms = math.sqrt(self._error_squares / self._value_squares) if self._value_squares else math.nan
        return Errors(self._absolute, self._relative, rms, self._largest, self._is_complete)
