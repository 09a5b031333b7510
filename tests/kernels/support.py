"""Shared by the kernel tests, which on purpose use nothing of the harness."""

import os

import torch

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = FLOATS + INTEGERS


def same_values(got, expected):
    """Per element: equal with the sign of zero counted, or both NaN."""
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
    if dtype.is_floating_point:
        return (3 * torch.randn(shape, dtype=torch.float64, generator=generator)).to(dtype).to(device)
    words = torch.empty(shape, dtype=torch.int64).random_(-(2**63), None, generator=generator)
    return words.to(dtype).to(device)
