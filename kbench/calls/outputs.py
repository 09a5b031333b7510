"""Takes a call's result apart into tensors by name. Every part is either compared, or refused as incomparable."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from numbers import Number
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from .._compat.tensors import as_plain_tensor, inner_tensor_names, is_wrapper_subclass
from ..model import nested
from ..model.call import RESULT
from .dispatch import PLAIN_TYPES, is_plain
from .fp4 import unpacked
from .inputs import Arguments

Outputs = dict[str, torch.Tensor]

_COMPARED_BY_EQUALITY = (type(None), str, bytes, Number, Enum, range, set, frozenset, torch.dtype, torch.device)


@dataclasses.dataclass(frozen=True)
class Gradients:
    """The result of a backward."""

    by_name: dict[str, torch.Tensor]  # with the forward's integer outputs, which say how it broke ties
    absent: Sequence[str] = ()  # these were None, and are zeros here
    detached: Sequence[str] = ()  # outputs of the forward that have no gradient, although one was coming in
    doubled: Sequence[str] = ()  # these were returned, and also added into `.grad`


class Effects(NamedTuple):
    """The result of a call, with the attributes and items of its arguments that it assigned, by name."""

    result: Any
    assigned: dict[str, Any]


class Incomparable(ValueError):
    """The reference's result holds nothing to compare, or something of a type that kbench does not know."""


def returned(result: Any) -> dict[str, Any]:
    """Returns each leaf of a result by its name in messages, such as "result[1]".

    A tuple, a named tuple and a list get the same names, and so do records with the same fields.
    """
    if isinstance(result, Gradients):
        return result.by_name
    if isinstance(result, Effects):
        return returned(result.result) | dict(x for name, each in result.assigned.items() for x in _parts(each, name))
    return {RESULT if name == "result" else name: each for name, each in _parts(result, "result")}


def collect(result: Any, arguments: Arguments, written: Iterable[str]) -> Outputs:
    """Returns a call's outputs as they are compared. Packed fp4 becomes fp8, with an element for each value."""
    return {name: unpacked(each) for name, each in as_stored(result, arguments, written).items()}


def as_stored(result: Any, arguments: Arguments, written: Iterable[str]) -> Outputs:
    """Returns a call's outputs as tensors: the numbers, arrays and tensors returned, then the `written` arguments."""
    tensors = arguments.tensors()
    targets = {id(tensors[name]): name for name in written}  # a tensor that is passed twice counts once
    found = {name: each for name, each in returned(result).items() if id(each) not in targets}
    found |= {name: tensors[name] for name in targets.values()}
    return {name: _as_tensor(each) for name, each in found.items() if has_elements(each)}


def require_comparable(result: Any) -> None:
    """Raises Incomparable if a result has a part that is neither numeric nor a constant such as a string."""
    for name, each in returned(result).items():
        if not (has_elements(each) or isinstance(each, _COMPARED_BY_EQUALITY) or is_wrapper_subclass(each)):
            kind = f"{type(each).__name__}{f' of {each.dtype}' if type(each) is np.ndarray else ''}"
            raise Incomparable(f"{name} is of type {kind}, which kbench cannot compare; return its tensors instead")


def has_elements(value: Any) -> bool:
    """Whether a value is a number, an array or a tensor whose elements can be read and compared."""
    if isinstance(value, torch.Tensor):
        return not value.is_meta and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    if type(value) is np.ndarray or isinstance(value, np.generic):  # a subclass may mean more, as a mask does
        return value.dtype.kind in "biufc" and value.dtype.char not in "gG"
    return isinstance(value, float | complex) or (isinstance(value, int) and -(2**63) <= value < 2**63)


def as_number(value: Any) -> Any:
    """Returns a NumPy scalar as a Python number, and anything else unchanged."""
    return value.item() if isinstance(value, np.ndarray | np.generic) and not value.shape else value


def snapshot(outputs: Outputs) -> Outputs:
    return {name: each.clone() for name, each in outputs.items()}


def plain_results(result: Any) -> Outputs:
    """Returns the parts of a result that are dense tensors of no subclass, by name."""
    return {name: each for name, each in returned(result).items() if isinstance(each, torch.Tensor) and is_plain(each)}


def new_tensors(result: Any, arguments: Arguments) -> list[torch.Tensor]:
    """Returns the tensors of a result that share no memory with an argument."""
    given = arguments.tensors().values()
    return [each for each in plain_results(result).values() if not any(share_memory(each, x) for x in given)]


def share_memory(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether two tensors' storages overlap. It compares addresses, since NumPy and DLPack wrap old memory anew."""
    one, other = left.untyped_storage(), right.untyped_storage()
    overlap = -other.nbytes() < other.data_ptr() - one.data_ptr() < one.nbytes()
    return overlap and left.numel() > 0 and other.nbytes() > 0 and left.device == right.device


def repeats_elements(tensor: torch.Tensor) -> bool:
    """Whether a tensor has a stride of zero, as an expanded one does."""
    return tensor.numel() > 0 and any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _parts(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    for place, each in nested.named_leaves(value, name):
        if isinstance(each, Mapping):
            yield from _parts(dict(each), place)
        elif isinstance(each, torch.Tensor) and each.is_nested:
            yield from _parts(each.unbind(), place)
        else:
            fields = _fields(each)
            if not fields or isinstance(each, torch.Tensor):
                yield place, each
            for field in fields:
                yield from _parts(getattr(each, field), f"{place}.{field}")


def _fields(value: Any) -> list[str]:
    """Returns the names of a record's fields, or of the tensors that a tensor subclass holds."""
    if isinstance(value, torch.Tensor):
        inner = inner_tensor_names(value) if is_wrapper_subclass(value) else []
        extra = {} if type(value) in PLAIN_TYPES else vars(value)
        return list(dict.fromkeys([*inner, *(name for name, x in extra.items() if has_elements(x) and x is not value)]))
    if dataclasses.is_dataclass(type(value)):
        return [each.name for each in dataclasses.fields(value)]
    return list(vars(value)) if isinstance(value, SimpleNamespace) else []


def _as_tensor(value: Any) -> torch.Tensor:
    """Returns a value as a plain dense tensor. A complex one becomes pairs of floats."""
    if not isinstance(value, torch.Tensor):
        tensor = torch.from_numpy(np.array(as_number(value), order="C"))
    elif type(value) in PLAIN_TYPES:
        tensor = value.detach()
    else:
        tensor = as_plain_tensor(value)
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
