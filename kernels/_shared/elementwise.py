"""From an elementwise call's operands to its device, its output and its loop."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch.autograd.graph import increment_version

from . import outputs
from .loop import Loop, collapse
from .operands import Operand
from .strides import Dims, Geometry, broadcast_shape, broadcast_strides, copy_geometry, result_strides

# All that a plan may depend on: shape, strides, dtype and device. Never data or addresses.
_Metadata = tuple[Dims, Dims, torch.dtype | None, torch.device]
_CPU = torch.device("cpu")
_NUMBER: _Metadata = ((), (), None, _CPU)


class Plan(NamedTuple):
    device: torch.device
    shape: Dims
    strides: Dims
    loop: Loop


def plan_call(inputs: Sequence[Operand], out: torch.Tensor | None, dtype: torch.dtype) -> Plan:
    """Check the operands against each other, changing nothing."""
    plan = _plan(tuple(map(_metadata, inputs)), None if out is None else _metadata(out), dtype)
    if out is not None:
        for source in inputs:
            if source is out:
                if out.shape != plan.shape:
                    raise RuntimeError(
                        f"output with shape {list(out.shape)} doesn't match the broadcast shape {list(plan.shape)}"
                    )
            elif isinstance(source, torch.Tensor):
                outputs.refuse_partial_overlap(out, source)
    return plan


def bind_output(
    plan: Plan, inputs: Sequence[Operand], out: torch.Tensor | None, dtype: torch.dtype
) -> tuple[torch.Tensor, Sequence[Operand], Loop]:
    """Allocate the output, or resize `out` and copy any input that writing it could change."""
    if out is None:
        return torch.empty_strided(plan.shape, plan.strides, dtype=dtype, device=plan.device), inputs, plan.loop
    if out.shape != plan.shape:
        outputs.resize(out, plan.shape, plan.strides)
    increment_version(out)
    safe, copied = list(inputs), False
    for index, source in enumerate(inputs):
        if source is not out and isinstance(source, torch.Tensor) and outputs.may_clobber(out, source):
            safe[index], copied = source.clone(), True
    return out, safe, plan_call(safe, out, dtype).loop if copied else plan.loop


def _metadata(operand: Operand) -> _Metadata:
    if isinstance(operand, torch.Tensor):
        return operand.shape, operand.stride(), operand.dtype, operand.device
    return _NUMBER


@lru_cache(maxsize=4096)
def _plan(inputs: tuple[_Metadata, ...], out: _Metadata | None, dtype: torch.dtype) -> Plan:
    device = _common_device(inputs, out)
    geometries = [Geometry(tuple(shape), strides) for shape, strides, _, _ in inputs]
    shape = broadcast_shape(geometry.shape for geometry in geometries)
    if out is not None and not torch.can_cast(dtype, out[2] or dtype):
        raise RuntimeError(f"result type {dtype} can't be cast to the desired output type {out[2]}")

    if out is not None and out[0] == shape:
        strides = out[1]
    else:
        # On the CPU torch first copies inputs to the common dtype, and takes its strides from the copies.
        seen = [
            copy_geometry(geometry) if device == _CPU and own_dtype is not dtype else geometry
            for geometry, (_, _, own_dtype, _) in zip(geometries, inputs, strict=True)
        ]
        strides = result_strides(shape, seen)
    loop = collapse(shape, [strides, *(broadcast_strides(geometry, shape) for geometry in geometries)])
    return Plan(device, shape, strides, loop)


def _common_device(inputs: Sequence[_Metadata], out: _Metadata | None) -> torch.device:
    """Numbers and 0-dim CPU tensors go with any device, as long as one input is really there."""
    devices = {device for shape, _, _, device in inputs if shape or device != _CPU} or {_CPU}
    if out is not None:
        devices.add(out[3])
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {names}")
    return devices.pop()
