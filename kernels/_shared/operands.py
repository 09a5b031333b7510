"""Which tensors and numbers the kernels take."""

import torch

from .._compat.torch_internals import is_zero_tensor
from .scalars import Number, as_number, as_real
from .strides import reach

Operand = torch.Tensor | Number

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)  # torch stores and casts these, and little else
REAL = frozenset((*FLOATS, *INTEGERS, *WIDE_UNSIGNED, torch.bool))
REAL_OR_COMPLEX = REAL | {torch.complex32, torch.complex64, torch.complex128}


def as_operand(value: object, name: str, dtypes: frozenset[torch.dtype] = REAL) -> Operand:
    if isinstance(value, torch.Tensor):
        return as_tensor(value, name, dtypes)
    return (as_real if dtypes is REAL else as_number)(value, name, "a tensor or a number")


def as_tensor(value: object, name: str, dtypes: frozenset[torch.dtype] = REAL) -> torch.Tensor:
    """Checks a tensor argument and returns it, or a plain copy if it is a negative, conjugate or zero view."""
    tensor = require_dense(value, name, dtypes)
    return tensor.clone() if has_lazy_values(tensor) else tensor


def has_lazy_values(value: object) -> bool:
    """Whether this is a negative or conjugate view or a ZeroTensor, whose memory does not hold its values."""
    return isinstance(value, torch.Tensor) and (value.is_neg() or value.is_conj() or is_zero_tensor(value))


def as_scalar(value: object, name: str) -> Number:
    """Returns a scalar argument as a Python number. As in torch, a 0-dim tensor counts as one."""
    if isinstance(value, torch.Tensor) and value.dim() == 0 and not value.requires_grad:
        value = value.item()
    return as_number(value, name)


def require_device(device: torch.device, **tensors: torch.Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.device != device:
            raise RuntimeError(f"Expected all tensors to be on {device}, but {name} is on {tensor.device}")


def require_tensor(value: object, name: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    return value


def require_dense(value: object, name: str, dtypes: frozenset[torch.dtype] = REAL) -> torch.Tensor:
    """Returns a tensor argument, or raises if a kernel cannot treat it as a pointer and strides of these dtypes."""
    tensor = require_tensor(value, name)
    if tensor.dtype not in dtypes:
        raise NotImplementedError(f"{name} has dtype {tensor.dtype}, which this kernel does not support")
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise NotImplementedError(f"{name} is a {kind} tensor; kbench kernels take dense tensors only")
    return tensor


def require_memory(**arguments: object) -> None:
    """Raises if a tensor reaches past the end of its storage, which FSDP, for one, frees under its tensors."""
    for name, each in arguments.items():
        if isinstance(each, torch.Tensor) and each.layout is torch.strided and not each.is_nested:
            elements = reach(each.shape, each.stride())
            if elements and (each.storage_offset() + elements) * each.itemsize > each.untyped_storage().nbytes():
                raise RuntimeError(f"{name} reaches past the end of its storage, which was freed or shrunk")
