"""Guard bands around the tensors that a test allocates, and poison in those from `empty`."""

import sys
import traceback
from typing import Any

import torch

from .._compat.aten_overrides import torchs_own_kernels
from ..calls.dispatch import UNINITIALISED, name_of, tensors_in
from ..check.guards.bands import Overrun
from ..check.memory import POISONS, Allocations, BandedBuffer
from ..graph.operators import FACTORIES
from ..loading import tracebacks
from ..model.outcome import Location
from .findings import Finding

_MAX_BYTES = 2**30  # of the tensors whose bands are watched at one time
_MAX_WATCHED = 128  # tensors; each band is checked once, when so many newer ones have come or the test ends
_OTHER_GUARDED = {*UNINITIALISED, "rand", "randn", "randint", "clone", "_to_copy"}


class GuardedAllocations(Allocations):
    """Guards what a kernel is likely to be given: new tensors and copies, and not the results of arithmetic."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(POISONS[0], device, _MAX_BYTES, lambda: None)
        self.findings: list[Finding] = []
        self._origins: dict[BandedBuffer, Location | None] = {}  # the line that allocated each of `banded`

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(operator)
        if not (name in FACTORIES or name in _OTHER_GUARDED or name.endswith("_like")):
            return _with_room_to_grow(operator, args, kwargs)
        made = operator(*args, **kwargs)
        with torchs_own_kernels():
            return self.guarded(made, operator, args, kwargs)

    def guarded(self, made: Any, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made = super().guarded(made, operator, args, kwargs)
        if self.banded and self.banded[-1] not in self._origins:
            self._counts.clear()
            self._origins[self.banded[-1]] = tracebacks.locate_in(traceback.extract_stack(sys._getframe(), limit=12))
            while len(self.banded) > _MAX_WATCHED or (self._bytes_left < _MAX_BYTES // 2 and self.banded[1:]):
                self._check_oldest()
        return made

    def check_all(self) -> None:
        while self.banded:
            self._check_oldest()

    def _check_oldest(self) -> None:
        origin = self._origins.pop(buffer := self.banded.pop(0), None)  # a timeout may have come before it was noted
        self._bytes_left += len(buffer.inside)
        if (offsets := buffer.changed_band_bytes()) is not None:
            overrun = Overrun(offsets, "the tensor that this line allocated")
            self.findings.append(Finding.of(overrun.outcome, origin)._replace(is_comparison=False))


def _with_room_to_grow(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls an operator. If it grows a tensor, as `resize_` or `out=` may, that tensor first leaves its bands."""
    try:
        return operator(*args, **kwargs)
    except RuntimeError as error:
        if "not resizable" not in str(error):
            raise
    for each in tensors_in(kwargs) or args[:1]:
        each.set_(each.untyped_storage().clone(), each.storage_offset(), (0,), (1,))
    return operator(*args, **kwargs)
