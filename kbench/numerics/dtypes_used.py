"""The dtypes that a reference computes in, where its results do not show them."""

from typing import Any

import torch

from ..calls.dispatch import OperatorHook, holds_floats, tensors_in


class DtypesUsed(OperatorHook):
    def __init__(self) -> None:
        super().__init__()
        self.of_sums: set[torch.dtype] = set()
        self._computed: set[torch.dtype] = set()
        self._read: dict[float, torch.dtype] = {}  # by .item()

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made, name = operator(*args, **kwargs), operator.overloadpacket.__name__
        if isinstance(made, float) and name == "_local_scalar_dense":
            self._read[made] = args[0].dtype
        elif not operator.is_view:
            floats = {each.dtype for each in tensors_in(made) if holds_floats(each)}
            self._computed |= floats
            self.of_sums |= floats if name in ("add", "sub") else set()
        return made

    def behind(self, number: float, of_inputs: set[torch.dtype]) -> torch.dtype:
        """Returns the dtype of the tensor that a Python float came from, which limits its precision."""
        candidates = set(self._read.values()) or self._computed or of_inputs or {torch.float64}
        return self._read.get(number) or max(candidates, key=lambda dtype: torch.finfo(dtype).eps)
