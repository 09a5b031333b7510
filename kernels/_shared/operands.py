"""Which tensors and numbers the kernels take."""

import torch
from torch.autograd import forward_ad

from .scalars import Number, as_number
from .strides import reach

Operand = torch.Tensor | Number

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)  # torch stores and casts these, and little else
_REAL = frozenset((*FLOATS, *INTEGERS, *WIDE_UNSIGNED, torch.bool))


def as_operand(value: object, name: str) -> Operand:
    if not isinstance(value, torch.Tensor):
        return as_number(value, name, "a tensor or a number")
    return as_tensor(value, name)


def as_tensor(value: object, name: str) -> torch.Tensor:
    """A tensor whose memory holds its values."""
    tensor = require_plain(value, name)
    return tensor.clone() if tensor.is_neg() or tensor._is_zerotensor() else tensor


def as_scalar(value: object, name: str) -> Number:
    """A number; like torch, this takes a 0-dim tensor for one."""
    if isinstance(value, torch.Tensor) and value.dim() == 0 and not value.requires_grad:
        value = value.item()
    return as_number(value, name)


def require_device(device: torch.device, **tensors: torch.Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device != device:
            raise RuntimeError(f"Expected all tensors to be on {device}, but {name} is on {tensor.device}")


def require_plain(tensor: object, name: str) -> torch.Tensor:
    """Refuse whatever a kernel could not treat as a pointer and strides."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in _REAL:
        raise NotImplementedError(f"{name} has dtype {tensor.dtype}, which kbench kernels do not support")
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise NotImplementedError(f"{name} is a {kind} tensor; kbench kernels take dense tensors only")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise NotImplementedError(f"{name} is a {type(tensor).__name__}; kbench kernels take plain tensors")
    if (tensor.requires_grad and torch.is_grad_enabled()) or forward_ad.unpack_dual(tensor).tangent is not None:
        raise RuntimeError(
            f"{name} requires a gradient, and kbench kernels have no autograd support; "
            "detach it or call under torch.no_grad()"
        )
    # A storage can be shrunk under its tensors, as FSDP does.
    elements = reach(tensor.shape, tensor.stride())
    if elements and (tensor.storage_offset() + elements) * tensor.itemsize > tensor.untyped_storage().nbytes():
        raise RuntimeError(f"{name} reaches past the end of its storage, which was freed or shrunk")
    return tensor
