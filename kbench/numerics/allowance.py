"""How far from the float64 answer each element may be."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..model.outcome import Remark
from .bias import BiasLimit

ROUNDING = {
    "fp32": 2.0**-24,
    "fp16": 2.0**-11,
    "tf32": 2.0**-10,  # twice its unit roundoff, since tensor cores truncate to it
    "bf16": 2.0**-8,
    "fp8_e4m3": 2.0**-4,
    "fp8_e5m2": 2.0**-3,
}


class Allowance(NamedTuple):
    """The tolerance of one output: its float64 values, a unit of error for each, and limits in those units."""

    exact: torch.Tensor
    unit: torch.Tensor  # of error, for each element
    worst: float  # units that one element may be off by
    typical: float  # units that the root mean square may be
    counted: int  # the elements that the root mean square is over: all but those that an update leaves alone
    largest: float  # the value past which a result may be infinite
    may_overflow: torch.Tensor  # where an intermediate does, so that any infinity or NaN is right
    doubt: float  # the factor by which a better estimate might be wider
    remarks: tuple[Remark, ...] = ()  # for a result that is judged by it
    bias_limits: Sequence[BiasLimit] = ()

    def errors(self, got: torch.Tensor) -> torch.Tensor:
        """Returns each element's error in units. An infinity or a NaN that rounding does not explain gives infinity."""
        got, exact = got.double(), self.exact
        off = ((got - exact).abs() / self.unit).nan_to_num(torch.inf, torch.inf)
        off = off.where(self.unit.isfinite(), torch.inf)
        at_the_edge = exact.abs() + self.worst * self.unit > self.largest
        overflows = got.isinf() & (got.sign() == exact.sign()) & at_the_edge
        excused = (got == exact) | overflows | (got.isnan() & exact.isnan()) | (self.may_overflow & ~got.isfinite())
        return off.masked_fill_(excused, 0)
