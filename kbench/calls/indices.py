"""Raises IndexError for an index that is out of range, which on a GPU would be a fatal device-side assert."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .dispatch import OperatorHook, name_of
from .inputs import Arguments

_INDEX_DTYPES = (torch.int32, torch.int64)
_ALONG_A_DIMENSION = {
    *("gather", "scatter", "scatter_add", "scatter_reduce"),
    *("index_select", "index_add", "index_copy", "index_fill", "index_reduce"),
}


def checked_indices(arguments: Arguments, always: bool = False) -> AbstractContextManager[object]:
    """Returns a context in which torch's indexing operators check their indices first, if the arguments are on a GPU.

    Unless `always`, it does so only if an argument could be an index, since some of torch takes another path under a
    dispatch mode.
    """
    tensors = arguments.tensors().values()
    may_stray = always or any(each.dtype in _INDEX_DTYPES for each in tensors)
    return _CheckedIndices() if may_stray and any(each.is_cuda for each in tensors) else nullcontext()


def require_valid_indices(name: str, args: tuple[Any, ...]) -> None:
    """Raises IndexError if a call of the operator `name` would index out of range."""
    for indices, valid in _uses(name, args):
        if indices.numel() and indices.dtype in _INDEX_DTYPES:
            for index in map(int, indices.aminmax()):
                if index not in valid:
                    raise IndexError(f"index {index} is out of range for a size of {valid.stop}, in {name}")


class _CheckedIndices(OperatorHook):
    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        require_valid_indices(name_of(operator), args)
        return operator(*args, **kwargs)


def _uses(name: str, args: tuple[Any, ...]) -> Iterator[tuple[torch.Tensor, range]]:
    """Yields each tensor of indices among an operator's arguments, with the range that is valid for it."""
    if name in _ALONG_A_DIMENSION:
        size = args[0].shape[args[1]] if args[0].dim() else 1
        yield args[2], range(-size if name == "index_fill" else 0, size)
    elif name in ("index", "index_put", "_index_put_impl"):
        dim = 0
        for each in args[1]:
            if each is not None:
                yield each, range(-args[0].shape[dim], args[0].shape[dim])
            dim += each.dim() if each is not None and each.dtype not in _INDEX_DTYPES else 1
    elif name == "embedding":
        yield args[1], range(len(args[0]))
    elif name == "take":
        yield args[1], range(-args[0].numel(), args[0].numel())
    elif name in ("nll_loss_forward", "nll_loss2d_forward"):
        yield args[1][args[1] != args[4]], range(args[0].shape[min(args[0].dim() - 1, 1)])
