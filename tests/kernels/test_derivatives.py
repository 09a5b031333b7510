"""Gradients through the three subtractions."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

from kbench import kernels

from .support import assert_identical, noise

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

F64, C128 = torch.float64, torch.complex128


def tile_into(x, y):
    return kernels.sub_tile(x, 2, valid=(2, 2), out=y.expand(3, 4) * 3)


FUNCTIONS = {
    "sub": (partial(kernels.sub, alpha=0.3), F64, F64),
    "scalar": (lambda x, y: kernels.sub(x, 2) * kernels.sub(1.5, y, alpha=3), F64, F64),
    "itself": (lambda x, y: kernels.sub(x, x, alpha=3) * y, F64, F64),
    "complex": (lambda x, y: kernels.sub(x, y.conj(), alpha=1 - 2j), C128, C128),
    "real and complex": (lambda x, y: kernels.sub(x, y, alpha=2j) + kernels.sub(y, x, alpha=1j), F64, C128),
    "sub_": (lambda x, y: kernels.sub_(x * x, y, alpha=0.3), F64, F64),
    "sub_ on a view": (lambda x, y: (kernels.sub_((z := x * x)[1:], y), z)[1], F64, F64),
    "sub_ on a constant": (lambda x, y: kernels.sub_(torch.ones_like(x), y) * x, F64, F64),
    "sub_tile": (lambda x, y: kernels.sub_tile(x * y, 2, valid=(2, 3)), F64, F64),
    "sub_tile into out": (tile_into, F64, F64),
}


def leaves(device, first, second, shapes=((3, 4), (4,))):
    return [noise(shapes[seed], dtype, device, seed).requires_grad_() for seed, dtype in enumerate((first, second))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradcheck_in_both_modes_and_to_the_second_order(device, name):
    function, *dtypes = FUNCTIONS[name]
    inputs = leaves(device, *dtypes)
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(lambda x, y: function(x, y).square(), inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("shapes", [((3, 4), (3, 4)), ((3, 1), (2, 1, 4)), ((3, 4), ())], ids=str)
@pytest.mark.parametrize(
    "dtypes", [(torch.bfloat16, torch.float32), (F64, torch.float16), (torch.complex64, F64)], ids=str
)
def test_gradients_have_torchs_bits(device, dtypes, shapes):
    def gradients(function):
        result = function(*(inputs := leaves(device, *dtypes, shapes)), alpha=0.3)
        return torch.autograd.grad(result, inputs, noise(result.shape, result.dtype, device, seed=9))

    for ours, theirs in zip(gradients(kernels.sub), gradients(torch.sub), strict=True):
        assert_identical(ours, theirs)


@pytest.mark.parametrize("which", [0, 1])
def test_one_tangent_is_broadcast_and_cast(device, which):
    def tangent(function):
        inputs = [each.detach() for each in leaves(device, torch.float16, torch.float32, ((3, 1), (4,)))]
        with forward_ad.dual_level():
            inputs[which] = forward_ad.make_dual(inputs[which], inputs[which] * 2)
            return forward_ad.unpack_dual(function(*inputs, alpha=4)).tangent

    torch.testing.assert_close(tangent(kernels.sub), tangent(torch.sub), rtol=0, atol=0)


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        torch.func.hessian,
        lambda f: torch.func.jacrev(torch.func.grad(f)),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
        lambda f: lambda x: torch.vmap(torch.func.grad(f))(torch.stack([x, 2 * x])),
    ],
)
def test_torch_func(device, transform):
    def loss(sub, sub_, tile, x):
        return (sub_(sub(x.sin(), x[0], alpha=3), x.cos()) * tile(x * x, 2)).square().sum()

    x = noise((2, 3), F64, device)
    ours = transform(partial(loss, kernels.sub, kernels.sub_, kernels.sub_tile))
    torch.testing.assert_close(ours(x), transform(partial(loss, torch.sub, torch.Tensor.sub_, torch.sub))(x))


def test_the_fast_path_never_drops_a_gradient(device):
    x = noise((4, 16), torch.float32, device)
    kernels.sub(x, 1)
    with torch.no_grad():
        assert not kernels.sub(x.requires_grad_(), 1).requires_grad
    assert [sub(x, 1).requires_grad for sub in (kernels.sub, torch.ops.kbench.sub) * 2] == [True] * 4


def test_what_torch_refuses_leaves_the_tensor_as_it_was(device):
    x, y = leaves(device, F64, F64)
    inner, counts = x * 1, x.detach().int()
    for call, cause in [
        (lambda: kernels.sub_(x, y), "leaf"),
        (lambda: kernels.sub_(x[0], 1), "leaf"),
        (lambda: kernels.sub_(inner[1:], inner[:-1]), "single memory location"),
        (lambda: kernels.sub_(inner[0], x), "shape"),
        (lambda: kernels.sub_(counts, y), "cast"),
        (lambda: kernels.sub(x, y, out=inner.detach()), "out="),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            call()
    assert torch.equal(x, inner) and torch.equal(counts, x.int())


def test_a_write_to_a_saved_tensor_is_noticed(device):
    x, _ = leaves(device, F64, F64)
    kernels.sub_(result := x.exp(), 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()
