"""Finds the arguments that a reference writes without reading them, however they are named or passed."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from ..calls.dispatch import OperatorHook, is_plain, name_of, span, tensors_in
from ..calls.inputs import Arguments
from ..calls.invocation import invoke

_OVERWRITE_SELF = ("copy", "fill", "zero")


def destinations(reference: Callable[..., Any], arguments: Arguments, written: Collection[str]) -> list[str]:
    """Returns the names among `written` that no operator reads before one has overwritten all of their elements.

    If no operator of torch's uses one, as when NumPy writes it, the name `out` decides.
    """
    with _FirstUses({name: arguments.tensors()[name] for name in written}) as uses:
        invoke(reference, arguments)
    unread = (name for name in written if name not in uses.read)
    return [name for name in unread if name in uses.written or arguments.slots[name].parameter == "out"]


class _FirstUses(OperatorHook):
    def __init__(self, watched: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._watched = dict(watched)  # those that still hold some of their first values
        self.read: set[str] = set()
        self.written: set[str] = set()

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
            for name, argument in list(self._watched.items()):
                apart = argument.data_ptr() - tensor.data_ptr()
                if -span(argument) * argument.itemsize < apart < span(tensor) * tensor.itemsize:
                    (self.written if is_write else self.read).add(name)
                    if is_write and tensor.nbytes >= argument.nbytes:
                        del self._watched[name]
