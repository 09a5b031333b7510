"""The overloads of torch that are routed, and how each maps to one of our kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..is_all_true.host import run as is_all_true
from ..searchsorted import host as search
from ..sub.host import is_bool, negate
from ..sub.host import run as sub
from . import gains
from .gains import MinElements


def _with_torchs_kernel(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return kernel(*args, **kwargs)


class Route(NamedTuple):
    """How one overload is routed: our kernel, the test of whether it is faster, and the way back to torch's.

    `run` and `gains` take the overload's arguments. `fall_back` takes torch's kernel and the dispatch keys first.
    """

    run: Callable[..., Tensor]
    gains: Callable[..., bool]
    min_elements: MinElements
    fall_back: Callable[..., Any] = _with_torchs_kernel


def _sub_with(add: Callable[..., Tensor]) -> Callable[..., Any]:
    """Returns the fallback for sub. With a Python number, which torch's kernel cannot take, it calls `add` instead."""

    def fall_back(kernel: Callable[..., Any], keys: Any, input: Any, other: Any, **options: Any) -> Any:
        if isinstance(input, Tensor) and isinstance(other, Tensor):
            return kernel(keys, input, other, **options)
        alpha = options.get("alpha", 1)
        if is_bool(input) or is_bool(other) or is_bool(alpha):  # sub refuses bools, and add does not
            return kernel(keys, torch.as_tensor(input), torch.as_tensor(other), **options)
        dtype = None if alpha == 1 else torch.result_type(input, other)
        options["alpha"] = negate(alpha, bool(dtype and (dtype.is_floating_point or dtype.is_complex)))
        return add(input, other, **options)

    return fall_back


def _sub_(input: Tensor, other: Any, **options: Any) -> Tensor:
    return sub(input, other, out=input, **options)


def _gains_of_sub_(input: Tensor, other: Any, **_: Any) -> bool:
    return gains.of_sub(input, other, out=input)


def _searchsorted(sequence: Tensor, values: Any, **options: Any) -> Tensor:
    """Runs our search only where it matches torch on unsorted keys too, as a parallel `cumsum` makes them."""
    if not search.probes_as_torch(sequence, values):
        raise NotImplementedError("on an unsorted sequence, our index could find another crossing than torch does")
    return search.run(sequence, values, **options)


def _bucketize(input: Any, boundaries: Tensor, **options: Any) -> Tensor:
    if boundaries.dim() != 1:
        raise RuntimeError("boundaries must be 1-D")
    return _searchsorted(boundaries, input, **options)


def _gains_of_bucketize(input: Any, boundaries: Tensor, **_: Any) -> bool:
    return gains.of_searchsorted(boundaries, input)


_SUB = Route(sub, gains.of_sub, gains.MIN_SUB_ELEMENTS, _sub_with(torch.add))
_SEARCHSORTED = Route(_searchsorted, gains.of_searchsorted, gains.MIN_SEARCH_VALUES)
_BUCKETIZE = Route(_bucketize, _gains_of_bucketize, gains.MIN_SEARCH_VALUES)

# rsub, and the overloads that are not here, call one of these.
ROUTES = {
    "sub.Tensor": _SUB,
    "sub.out": _SUB,
    "sub_.Tensor": Route(_sub_, _gains_of_sub_, gains.MIN_SUB_ELEMENTS, _sub_with(Tensor.add_)),
    **{f"searchsorted.{each}": _SEARCHSORTED for each in ("Tensor", "Tensor_out", "Scalar", "Scalar_out")},
    **{f"bucketize.{each}": _BUCKETIZE for each in ("Tensor", "Tensor_out", "Scalar")},
    "_is_all_true": Route(is_all_true, gains.of_is_all_true, gains.MIN_MASK_ELEMENTS),
}
