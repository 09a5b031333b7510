import math

import pytest
import torch

from kbench import kernels

from .support import DTYPES, assert_identical, noise

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("side", [144, 145])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scalars_arrive_whole_in_every_compiled_kernel(dtype, side):
    """Each variant is compiled apart, and ptxas has got the unpacking of 64-bit scalars wrong in some."""
    x = noise((side, side), dtype, "cuda")
    scalar, alpha = (-math.pi, math.e) if dtype.is_floating_point else (-0x123456789ABCDEF1, -77)
    for operand in (x, x[0], x[:, :1], x[:, 1:], x[:, ::2], x.t(), x.flatten()[1:]):
        for operands in ((operand, scalar), (scalar, operand)):
            expected = torch.sub(*operands, alpha=alpha)
            for out in (None, torch.empty_like(expected, memory_format=torch.contiguous_format)):
                assert torch.equal(kernels.sub(*operands, alpha=alpha, out=out), expected)
    for other in (x[0], x[:, :1], x[0, 0], x.t()):
        assert_identical(kernels.sub(x, other, alpha=alpha), torch.sub(x, other, alpha=alpha))


@pytest.mark.parametrize("other", [lambda x: x[0], lambda x: x.t(), lambda x: x[0, 0], lambda x: torch.tensor(2.5)])
def test_is_captured_in_a_graph(other):
    x = torch.zeros(64, 64, device="cuda")
    kernels.sub(x, other(x))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = kernels.sub(x, other(x))
    x.copy_(noise((64, 64), torch.float32))
    graph.replay()
    assert_identical(result, x - other(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32], ids=str)
def test_a_cpu_scalar_tensor_is_read_anew_for_each_call(dtype):
    x, scalar = noise((33, 65), dtype, "cuda"), torch.tensor(0.0 if dtype.is_floating_point else 0)
    for value in (1.7, -300, 0):
        scalar.fill_(value)
        assert_identical(kernels.sub(x, scalar), x - scalar)
        assert_identical(kernels.sub(scalar, x), scalar - x)
        assert_identical(kernels.sub_(x.clone(), scalar), x - scalar)


def test_after_prewarm_no_length_scalar_or_alpha_compiles(monkeypatch):
    import triton

    kernels.prewarm(dtypes=[torch.bfloat16])
    compiled = []
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", lambda **about: compiled.append(about["repr"]))
    for rows, columns in [(1, 1), (16, 16), (17, 4099), (1000, 2048), (333, 31)]:
        x = torch.ones(rows, columns, dtype=torch.bfloat16, device="cuda")
        for other in (x, 1, 16, 0.3, 2**40, x[0], x[:, :1].clone(), x.t().contiguous().t()):
            for alpha in (1, 16, -0.5):
                kernels.sub(x, other, alpha=alpha)
    assert compiled == []
    kernels.sub(x.short(), x.double()[:, :1], out=x)
    assert compiled, "the hook must see a real compilation"
