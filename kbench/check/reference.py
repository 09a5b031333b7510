"""Runs the reference in full precision, and finds out which arguments it writes and which outputs have gradients."""

import random
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from .._compat.dispatch import out_arguments
from .._compat.tensors import version
from ..calls.dispatch import OperatorHook, is_plain, name_of, span, tensors_in
from ..calls.indices import checked_indices
from ..calls.inputs import Arguments, Inputs
from ..calls.invocation import invocations, invoke, synchronize
from ..calls.memory import is_out_of_memory, skip_if_out_of_memory
from ..calls.torch_state import full_precision
from ..model.call import Tensor
from ..model.op import Op
from ..model.outcome import Cause
from ..model.stops import Skipped
from ..model.sweeps import Case
from ..numerics import elements

_RANDOM = "the reference draws random numbers, so there is no one answer to compare with"
NEEDS_JUDGE = f"{_RANDOM}; give it a judge=, or put a module in eval mode"
_OVERWRITE_SELF = ("copy", "fill", "zero")  # in-place operators that do not read their first argument


class NoGradient(ValueError):
    """A backward was asked for, and no output of the reference requires a gradient."""


def run_reference(op: Op, case: Case, inputs: Inputs, device: torch.device, call: Callable[..., Any]) -> Any:
    """Returns `call(reference, inputs)`, or the exception that the table expects."""
    with skip_if_out_of_memory(device), full_precision(device):
        random_before = random_state(device)
        try:
            with nullcontext() if op.kernel else checked_indices(inputs, always=bool(case.stress)):
                result = call(op.reference, inputs.for_reference())
        except Exception as error:
            if not case.raises or is_out_of_memory(error):
                raise
            result = error.with_traceback(None)
        synchronize(device)
    if case.raises and not isinstance(result, case.raises):
        raise ValueError(f"the table expects {case.raises.__name__}, which the reference did not raise")
    if random_before != random_state(device) and (case.backward or not op.judge):
        raise Skipped(Cause.RANDOM_REFERENCE, f"{_RANDOM}; a judge sees only the forward" if op.judge else _RANDOM)
    return result


def random_state(device: torch.device) -> object:
    """Returns the state of the global generators of torch, NumPy and `random`, to be compared with a later one."""
    of_torch = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    of_numpy: Any = np.random.get_state()
    return [each.numpy().tobytes() for each in of_torch], of_numpy[1].tobytes(), of_numpy[2], random.getstate()


def incoming_gradients(reference: Callable[..., Any], arguments: Arguments) -> dict[str, Tensor]:
    """Describes an incoming gradient for each output of the reference that takes one, by that output's name."""
    with invocations(arguments, reference) as (call,):
        call.forward()
        outputs = call.differentiable_outputs()
    if not outputs:
        raise NoGradient("nothing that the reference returns has a gradient, although the case has requires_grad")
    is_on_gpu = any(each.is_cuda for each in arguments.tensors().values())
    return {
        name: Tensor(tuple(each.shape), str(each.dtype), on_cpu=is_on_gpu and each.is_cpu)
        for name, each in outputs.items()
    }


def written_by_reference(before: Inputs, after: Inputs, versions: dict[str, int]) -> list[str]:
    """Returns the names of the arguments that a call wrote. `versions` are their counters from before it."""
    pairs = list(zip(before.tensors().items(), after.tensors().values(), strict=True))
    changed = [name for (name, old), new in pairs if not elements.same_bits(old, new)]
    # A write may have left these values as they were. Views share one version, so it counts only where none changed.
    accounted = {new.untyped_storage().data_ptr() for (name, _), new in pairs if name in changed}
    bumped = [
        name
        for (name, _), new in pairs
        if version(new) != versions[name] and (not new.numel() or new.untyped_storage().data_ptr() not in accounted)
    ]
    return list(dict.fromkeys([*changed, *bumped]))


def destinations(reference: Callable[..., Any], arguments: Arguments, written: Collection[str]) -> list[str]:
    """Returns the names among `written` that no operator reads before one has overwritten all of their elements.

    If no operator of torch's uses one, as when NumPy writes it, the name `out` decides.
    """
    with _FirstUses({name: arguments.tensors()[name] for name in written}) as uses:
        invoke(reference, arguments)
    unread = (name for name in written if name not in uses.read)
    return [name for name in unread if name in uses.written or arguments.slots[name].parameter == "out"]


class _FirstUses(OperatorHook):
    """Records which of the watched tensors are read, and which are written, before they are wholly overwritten."""

    def __init__(self, watched: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._watched = dict(watched)  # those that still hold some of their first values
        self.read: set[str] = set()
        self.written: set[str] = set()

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(operator)
        if not (operator.is_view or name.endswith("_like") or name.startswith(("new_", "resize"))):
            outs = out_arguments(operator)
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
