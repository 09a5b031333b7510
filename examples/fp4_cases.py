"""Tables for MXFP4 and NVFP4, each with a right kernel and some wrong ones in plain torch.

Run the right ones with: kbench run --cases examples/fp4_cases.py --backend right
Without --backend, see how each of the others fails.

A tensor of "fp4_e2m1" has torch's shape, which counts bytes: k values along the last dimension take k // 2 elements,
the low nibble first. MXFP4 has an e8m0 scale for each 32 values. NVFP4 has an e4m3 scale for each 16, and an fp32 one
for the whole tensor.
"""

from functools import partial

import torch

from kbench.spec import Call, Op, Tensor, between, sweep

MAGNITUDES = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]  # by code; 8 more is the negative
MX_BLOCK, NV_BLOCK = 32, 16


# The references. torch cannot cast fp4, so they view it as bytes.


def dequantise(weight, scales, block):
    pairs = weight.view(torch.uint8).long()
    table = torch.tensor(MAGNITUDES + [-each for each in MAGNITUDES], device=weight.device)
    values = table[torch.stack([pairs & 15, pairs >> 4], -1)]
    return (values.reshape(*scales.shape, block) * scales.float()[..., None]).flatten(-2)


def mxfp4_matmul(x, weight, scales):
    return (x.float() @ dequantise(weight, scales, MX_BLOCK).T).to(x.dtype)


def nvfp4_matmul(x, weight, scales, global_scale):
    return (x.float() @ (dequantise(weight, scales, NV_BLOCK) * global_scale).T).to(x.dtype)


def mxfp4_quantise(x):
    """Scales each block so that its largest value lies in [4, 8), and rounds to nearest even."""
    blocks = x.float().unflatten(-1, (-1, MX_BLOCK))
    scales = (blocks.abs().amax(-1).log2().floor() - 2).clamp(-127, 127).exp2()
    sizes = (blocks / scales[..., None]).abs().flatten(-2)
    codes = sum(sizes > each for each in (0.25, 1.25, 2.5, 5)) + sum(sizes >= each for each in (0.75, 1.75, 3.5))
    return pack(codes + 8 * x.signbit()), scales.to(torch.float8_e8m0fnu)


def pack(codes, low_first=True):
    low, high = codes[..., ::2], codes[..., 1::2]
    pairs = low + 16 * high if low_first else high + 16 * low
    return pairs.to(torch.uint8).view(torch.float4_e2m1fn_x2)


# The kernels. They work on bits, and add up block by block, as one for a GPU would.


def decode(codes):
    exponent, mantissa = (codes >> 1) & 3, (codes & 1).float()
    size = torch.where(exponent > 0, (2 + mantissa) * (1 << exponent) / 4, mantissa / 2)
    return torch.where(codes > 7, -size, size)


def blockwise_product(x, weight, scales, low_first, scale_of):
    pairs = weight.view(torch.uint8)
    nibbles = [pairs & 15, pairs >> 4] if low_first else [pairs >> 4, pairs & 15]
    values = decode(torch.stack(nibbles, -1).flatten(-2))
    total, count = x.new_zeros((len(x), len(weight)), dtype=torch.float32), scales.shape[1]
    for block, (left, right) in enumerate(zip(x.chunk(count, 1), values.chunk(count, 1), strict=True)):
        total += (left.float() @ right.T) * scales[:, scale_of(block)]
    return total


def mx_kernel(x, weight, scales, *, low_first=True, scale_of=lambda block: block, bias=127):
    factors = (scales.view(torch.uint8).float() - bias).exp2()
    return blockwise_product(x, weight, factors, low_first, scale_of).to(x.dtype)


def nv_kernel(x, weight, scales, global_scale, *, low_first=True, scale_of=lambda block: block):
    return (blockwise_product(x, weight, scales.float(), low_first, scale_of) * global_scale).to(x.dtype)


def quantise_kernel(x, *, low_first=True, bias=127, to_integer=torch.round):
    blocks = x.float().unflatten(-1, (-1, MX_BLOCK))
    exponents = ((blocks.abs().amax(-1).view(torch.int32) >> 23) - 127 - 2).clamp(min=-127)
    inverses = ((127 - exponents) << 23).view(torch.float32)
    sizes = (blocks.abs() * inverses[..., None]).flatten(-2).clamp(max=6)
    # The codes are 0.5 apart up to 2, then 1 apart up to 4, and then 2 apart.
    codes = to_integer(torch.where(sizes < 2, 2 * sizes, torch.where(sizes < 4, sizes + 2, sizes / 2 + 4))).int()
    return pack(codes + 8 * x.signbit(), low_first), (exponents + bias).to(torch.uint8).view(torch.float8_e8m0fnu)


# The tables.


def mx_call(m, n, k, dtype, layout):
    scales = Tensor((n, k // MX_BLOCK), "e8m0", scale=2**-6)
    return Call(Tensor((m, k), dtype), Tensor((n, k // 2), "fp4_e2m1", layout), scales)


def nv_call(m, n, k, dtype, layout):
    scales = Tensor((n, k // NV_BLOCK), "fp8_e4m3", values=between(32, 448))  # the hardware takes no negative scale
    global_scale = Tensor((), "fp32", values=between(1e-5, 1e-4))
    return Call(Tensor((m, k), dtype), Tensor((n, k // 2), "fp4_e2m1", layout), scales, global_scale)


AXES = {"m": [1, 16], "n": [48], "k": [256], "dtype": ["bf16"], "layout": ["contiguous", "padded"]}

MXFP4_MATMUL = Op(
    name="mxfp4_matmul",
    reference=mxfp4_matmul,
    impls={
        "right": mx_kernel,
        "swapped_nibbles": partial(mx_kernel, low_first=False),
        "blocks_of_64": partial(mx_kernel, scale_of=lambda block: block // 2),
        "bias_of_128": partial(mx_kernel, bias=128),
    },
    sweeps=[sweep("linear", call=mx_call, **AXES)],
)

NVFP4_MATMUL = Op(
    name="nvfp4_matmul",
    reference=nvfp4_matmul,
    impls={
        "right": nv_kernel,
        "swapped_nibbles": partial(nv_kernel, low_first=False),
        "blocks_of_32": partial(nv_kernel, scale_of=lambda block: block // 2),
    },
    sweeps=[sweep("linear", call=nv_call, **AXES)],
)

MXFP4_QUANTISE = Op(
    name="mxfp4_quantise",
    reference=mxfp4_quantise,
    impls={
        "right": quantise_kernel,
        "swapped_nibbles": partial(quantise_kernel, low_first=False),
        "bias_of_128": partial(quantise_kernel, bias=128),
        "truncates": partial(quantise_kernel, to_integer=torch.floor),
    },
    sweeps=[sweep("rows", shape=[(1, 32), (33, 256)], dtype=["bf16", "fp32"], values=["normal", "log-normal"])],
)
