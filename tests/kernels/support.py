"""Shared by the kernel tests, which on purpose use nothing of the harness."""

import os

import psutil
import pytest
import torch

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = FLOATS + INTEGERS


def needs_memory(gigabytes, backend, device):
    if backend == "interpret":
        pytest.skip("too large for the interpreter")
    free = torch.cuda.mem_get_info()[0] if device == "cuda" else psutil.virtual_memory().available
    if free < gigabytes * 1e9:
        pytest.skip(f"needs {gigabytes} GB of free memory")


def same_values(got, expected):
    """Per element: equal with the sign of zero counted, or both NaN."""
    if got.is_complex():
        return same_values(*(torch.view_as_real(each.resolve_conj()) for each in (got, expected))).all(-1)
    if not got.is_floating_point():
        return got == expected
    return ((got == expected) & (got.signbit() == expected.signbit())) | (got.isnan() & expected.isnan())


def form(tensor):
    return tensor.shape, tensor.dtype, tensor.device, tensor.stride()


def assert_identical(got, expected):
    assert form(got) == form(expected)
    assert same_values(got, expected).all(), f"got {got}, expected {expected}"


def noise(shape, dtype, device="cpu", seed=0):
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        widest = torch.complex128 if dtype.is_complex else torch.float64
        return (3 * torch.randn(shape, dtype=widest, generator=generator)).to(dtype).to(device)
    words = torch.empty(shape, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    return words.to(dtype).to(device)


def as_tensor(value):
    if isinstance(value, torch.Tensor):
        return value
    return torch.tensor(
        value, dtype=torch.float64 if isinstance(value, float) else None if value < 2**63 else torch.uint64
    )


def fused_on_the_cpu(input, other, alpha):
    """torch's CPU kernel is sure to fuse only in its vector loop, so the operands are laid out for that."""
    dtype = torch.result_type(input, other)
    input, other = torch.broadcast_tensors(as_tensor(input).to(dtype), as_tensor(other).to(dtype))
    if dtype is torch.float64 and INTERPRETING:  # the interpreter cannot fuse fp64
        return input + torch.sub(torch.tensor(-0.0, dtype=dtype), other, alpha=alpha)
    padded = (torch.cat([x.flatten(), x.new_zeros(-x.numel() % 256)]) for x in (input, other))
    return torch.sub(*padded, alpha=alpha)[: input.numel()].view(input.shape)
