"""The shape, strides, dtype and device of a result, and torch's rules for them. No rule reads a tensor's memory."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

from .operands import Operand
from .strides import Dims, Geometry, broadcast_shape, contiguous_strides, copy_geometry, result_strides, same

_Metadata = tuple[Dims, Dims, torch.dtype | None, torch.device]  # shape, strides, dtype and device
_CPU = torch.device("cpu")
_NUMBER: _Metadata = ((), (), None, _CPU)


class Form(NamedTuple):
    """A tensor's shape, strides, dtype and device, without its data."""

    shape: Dims
    strides: Dims
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def contiguous(cls, shape: Dims, dtype: torch.dtype, device: torch.device) -> "Form":
        return cls(shape, contiguous_strides(shape), dtype, device)

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


def elementwise_form(inputs: Sequence[Operand], out: torch.Tensor | None, dtype: torch.dtype) -> Form:
    """Returns the form that torch gives an elementwise result in `dtype`, before any cast to `out`."""
    described = tuple(map(_metadata, inputs)), None if out is None else _metadata(out), dtype
    try:
        form = _cached_form(*described)
    except TypeError:  # a symbolic size has no hash
        form = _form(*described)
    if out is not None and any(source is out for source in inputs) and not same(out.shape, form.shape):
        raise RuntimeError(f"output with shape {list(out.shape)} doesn't match the broadcast shape {list(form.shape)}")
    return form


def _metadata(operand: Operand) -> _Metadata:
    if isinstance(operand, torch.Tensor):
        return operand.shape, operand.stride(), operand.dtype, operand.device
    return _NUMBER


def _form(inputs: tuple[_Metadata, ...], out: _Metadata | None, dtype: torch.dtype) -> Form:
    device = _common_device(inputs, out)
    geometries = [Geometry(tuple(shape), strides) for shape, strides, _, _ in inputs]
    shape = broadcast_shape(*[geometry.shape for geometry in geometries])
    if out is not None and not torch.can_cast(dtype, out[2] or dtype):
        raise RuntimeError(f"result type {dtype} can't be cast to the desired output type {out[2]}")
    if out is not None and same(out[0], shape):
        return Form(shape, out[1], dtype, device)

    # On the CPU torch first copies inputs to the common dtype, and takes its strides from the copies.
    seen = [
        copy_geometry(geometry) if device == _CPU and own_dtype is not dtype else geometry
        for geometry, (_, _, own_dtype, _) in zip(geometries, inputs, strict=True)
    ]
    return Form(shape, result_strides(shape, seen), dtype, device)


_cached_form = lru_cache(maxsize=4096)(_form)


def _common_device(inputs: Sequence[_Metadata], out: _Metadata | None) -> torch.device:
    """Returns the call's device, or raises if there are two. Numbers and 0-dim CPU inputs go with any device."""
    devices = {device for shape, _, _, device in inputs if shape or device != _CPU} or {_CPU}
    if out is not None:
        devices.add(out[3])
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {names}")
    return devices.pop()
