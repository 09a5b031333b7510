"""Describes the caller's real tensors as a table would, so that each check works on copies of them."""

from functools import partial

import torch

from ..._compat.tensors import negative_view, storage_id
from ...calls.dispatch import span, tensors_in
from ...model.call import Call, Parts, Tensor, View
from ...model.values import Given


def describe_call(parts: Parts, device: torch.device) -> Call:
    """Returns the call, with each tensor as a view of a copy of its memory. Strides, alignment and overlap are kept."""
    tensors = {id(each): each for each in tensors_in(tuple(parts))}
    sharing: dict[object, list[torch.Tensor]] = {}
    for each in tensors.values():
        has_gradient = each.requires_grad and torch.is_grad_enabled()
        sharing.setdefault((storage_id(each), each.dtype, has_gradient), []).append(each)
    views: dict[int, View] = {}
    for group in sharing.values():
        first, per_block = group[0], 256 // group[0].itemsize
        start = min(int(each.storage_offset()) for each in group) // per_block * per_block
        length = max(max(map(_end, group)) - start, 0)
        memory = first.new_empty(0).set_(first.untyped_storage(), start, (length,), (1,))
        base = Tensor(
            (length,),
            str(first.dtype),
            values=Given(partial(_always, memory)),
            on_cpu=first.device != device,
            requires_grad=first.requires_grad and torch.is_grad_enabled(),
        )
        views |= {id(each): View(base, partial(_like, each, start)) for each in group}
    args, kwargs, *_ = parts.replace_leaves(lambda each: views.get(id(each), each))
    return Call(*args, **kwargs)


def _end(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset()) + span(tensor) if tensor.numel() else 0


def _always(memory: torch.Tensor, seed: int, draw: int) -> torch.Tensor:
    """Returns the caller's values for every draw, since others might not be ones that the kernel is meant for."""
    return memory


def _like(original: torch.Tensor, start: int, memory: torch.Tensor) -> torch.Tensor:
    """Returns a view of `memory` with the shape, strides, offset and conjugate or negative bit of `original`."""
    made = memory.as_strided(original.shape, original.stride(), original.storage_offset() - start)
    made = made.conj() if original.is_conj() else made
    return negative_view(made) if original.is_neg() else made
