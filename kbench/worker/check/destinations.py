"""Finds the arguments that a reference writes without reading them, however they are named or passed."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from ..dispatch import OperatorHook, is_plain, name_of, span, tensors_in
from ..inputs import Arguments
from ..invocation import invoke

_OVERWRITE_SELF = ("copy", "fill", "zero")


def destinations(reference: Callable[..., Any], arguments: Arguments, written: Collection[str]) -> list[str]:
    """Returns the names among `written` whose first use is as the destination of an operator.

    If no operator of torch's uses one, as when NumPy writes it, the name `out` decides.
    """
    with _FirstUses({name: arguments.tensors()[name] for name in written}) as uses:
        invoke(reference, arguments)
    return [name for name in written if uses.is_write.get(name, arguments.slots[name].parameter == "out")]


class _FirstUses(OperatorHook):
    def __init__(self, watched: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._watched = watched
        self.is_write: dict[str, bool] = {}

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(operator)
        if not (operator.is_view or name.endswith("_like") or name.startswith(("new_", "resize"))):
            outs = {each.name for each in operator._schema.arguments if each.is_out}
            first = int(name in _OVERWRITE_SELF)
            self._note((args[first:], [each for key, each in kwargs.items() if key not in outs]), is_write=False)
            self._note((args[:first], [kwargs.get(key) for key in outs]), is_write=True)
        return operator(*args, **kwargs)

    def _note(self, operands: object, is_write: bool) -> None:
        for tensor in filter(is_plain, tensors_in(operands)):
            for name, argument in self._watched.items():
                apart = argument.data_ptr() - tensor.data_ptr()
                if -span(argument) * argument.itemsize < apart < span(tensor) * tensor.itemsize:
                    self.is_write.setdefault(name, is_write)
