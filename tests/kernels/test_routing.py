"""`kernels.enable()` sends torch's own operators to ours."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings

from kbench import kernels
from kbench.kernels.routing import override
from kbench.kernels.routing.routes import ROUTES

from .strategies import EXAMPLES, assert_same_outcome, attempt
from .support import DTYPES, assert_identical, form, noise
from .test_sub_properties import calls

pytestmark = pytest.mark.filterwarnings("ignore:torch.searchsorted", "ignore:ComplexHalf")


def destinations(routing):
    return {where for _, where in routing.counts}


def registrations():
    return [torch._C._dispatch_dump_table(f"aten::{each}") for each in ROUTES]


@pytest.fixture(scope="module")
def op_db():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.name: op for op in op_db if not op.variant_test_name}


@pytest.mark.parametrize("name", ["sub", "rsub", "searchsorted", "bucketize"])
@pytest.mark.slow
def test_opinfo_samples_with_every_call_forced(op_db, device, name):
    op, count = op_db[name], 0
    for dtype in op.supported_dtypes(device) & {*DTYPES, torch.complex64, torch.complex128}:
        samples = [*op.sample_inputs(device, dtype)]
        expected = [op(each.input, *each.args, **each.kwargs) for each in samples]
        with kernels.enable(force=True) as routing:
            got = [op(each.input, *each.args, **each.kwargs) for each in samples]
        assert (destinations(routing), routing.counts.total()) == ({"kbench"}, len(samples))
        for sample, ours, theirs in zip(samples, got, expected, strict=True):
            assert form(ours) == form(theirs)
            if "alpha" in sample.kwargs and device == "cpu" and (dtype.is_floating_point or dtype.is_complex):
                torch.testing.assert_close(ours, theirs, rtol=0, atol=256 * torch.finfo(dtype).eps)  # torch's tail
            else:
                assert_identical(ours, theirs)
        count += len(samples)
    assert count > 100


@pytest.mark.parametrize("name", ["sub", "searchsorted", "bucketize"])
def test_a_wrong_call_gets_torchs_own_error(op_db, device, name):
    x = torch.ones(2, device=device)
    errors = op_db[name].error_inputs(device) if op_db[name].error_inputs_func else []
    for error in errors:
        sample = error.sample_input
        with kernels.enable(force=True), pytest.raises(error.error_type, match=error.error_regex):
            op_db[name](sample.input, *sample.args, **sample.kwargs)
    with kernels.enable(force=True) as routing, pytest.raises(RuntimeError, match="the `-` operator, with a bool"):
        x - True
    assert routing.counts == {("sub", "torch: not taken"): 1}


@pytest.fixture(params=["bypassed", "with no compiler"])
def compiler(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "bypassed":
            patch.setattr(override, "load_bypass", lambda: None)
        yield


@settings(max_examples=EXAMPLES // 4)
@given(call=calls())
def test_a_call_that_stays_with_torch_is_as_it_was(device, compiler, call):
    def sub(input, other, **options):
        return torch.sub(input, other, **options)

    theirs = attempt(sub, call, device)
    with kernels.enable() as routing:
        assert_same_outcome(attempt(sub, call, device), theirs)
    assert "kbench" not in destinations(routing)


SPELLINGS = {
    "sub": [
        lambda x: x - x[0],
        lambda x: 2 - x,
        lambda x: torch.rsub(x, x[0], alpha=2),
        lambda x: torch.subtract(x, 0.5),
        lambda x: torch.sub(x, 1, out=x.new_empty(0)),
    ],
    "sub_": [lambda x: x.clone().sub_(1), lambda x: x.clone().__isub__(x[0])],
    "searchsorted": [
        lambda x: torch.searchsorted(x[0], x, sorter=x[0].argsort(), side="right"),
        lambda x: torch.searchsorted(x[0].sort().values, 0.5, out=x.new_empty(0).long()),
    ],
    "bucketize": [
        lambda x: torch.bucketize(x, x[0].sort().values, right=True, out_int32=True),
        lambda x: torch.bucketize(0.5, x[0].sort().values),
        lambda x: torch.bucketize(x, x[0].sort().values, out=x.new_empty(0).long()),
    ],
    "_is_all_true": [lambda x: torch._is_all_true(x > 0), lambda x: (x == x)._is_all_true()],
}


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_routed_and_counted_once(device, compiler, name, force):
    x = noise((3, 5), torch.float32, device)
    for spelling in SPELLINGS[name]:
        with kernels.enable(force=force) as routing:
            got = spelling(x)
        assert_identical(got, spelling(x))
        assert routing.counts == {(name, "kbench" if force else "torch: no gain"): 1}


def test_large_calls_go_to_ours_only_where_it_gains(device, compiler):
    x = noise((4096, 4096) if device == "cuda" else (512, 512), torch.float32, device)
    mask = torch.ones(2**26 if device == "cuda" else 2**20, dtype=torch.bool, device=device)
    with kernels.enable() as routing:
        x - x.t(), x - x, torch.bucketize(x, x[0].sort().values), mask._is_all_true(), mask[::2]._is_all_true()
    assert str(routing).split("\n") == [
        "operator          kbench    torch: no gain  torch: not taken",
        "_is_all_true           1                 1                 0",
        "bucketize              1                 0                 0",
        "sub                    1                 1                 0",
    ]


def test_a_call_that_stays_with_torch_reaches_python_once_at_most(device, monkeypatch):
    asked, route = [], ROUTES["sub.Tensor"]
    monkeypatch.setitem(ROUTES, "sub.Tensor", route._replace(gains=lambda *x: asked.append(x) or route.gains(*x)))
    x = noise((4096, 4096) if device == "cuda" else (512, 512), torch.float32, device)
    with kernels.enable() as routing:
        for _ in range(3):
            x[0] - 1, x - x, x - x.t()
    assert (len(asked), routing.counts) == (4, {("sub", "kbench"): 3, ("sub", "torch: no gain"): 6})


def test_a_compiler_that_fails_costs_only_the_bypass(monkeypatch, tmp_path):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path))
    for command in ("false", "no-such-compiler"):
        monkeypatch.setenv("CXX", command)
        assert override.load_bypass.__wrapped__() is None


def test_leaving_restores_torch_even_after_an_error_or_out_of_order():
    before, x = registrations(), torch.ones(2)
    with warnings.catch_warnings(), pytest.raises(KeyError), kernels.enable():
        warnings.simplefilter("error")
        assert registrations() != before
        raise KeyError
    assert registrations() == before

    outer, inner = kernels.enable(force=True), kernels.enable()
    x - x
    outer.disable()
    x - x
    inner.disable(), inner.disable()
    x - x
    assert (outer.counts, inner.counts) == ({("sub", "torch: no gain"): 1}, {("sub", "torch: no gain"): 2})
    assert registrations() == before


def test_it_stays_on_with_no_block_and_in_other_threads():
    from kbench.kernels.routing import _active

    kernels.enable(force=True)
    gc.collect()
    with _active[0] as routing, ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.sub, torch.ones(()), 3).result() == -2
    assert routing.counts == {("sub", "kbench"): 1}


def test_autograd_vmap_versions_and_other_layouts_are_torchs(device):
    x = noise((3, 5), torch.float32, device)

    def everything():
        leaf, written = x.clone().requires_grad_(), x.clone()
        (leaf.exp() - leaf[0]).sub_(leaf, alpha=2).square().sum().backward()
        written -= 1
        with torch.inference_mode():
            inferred = (x - 1).sub_(x)
        sparse, mapped = (x.to_sparse() - x.to_sparse()).to_dense(), torch.vmap(lambda row: row - x[0])(x)
        return leaf.grad, written._version, inferred, sparse, mapped, (x.to("meta") - 1).shape

    with kernels.enable(force=True) as routing:
        got = everything()
    torch.testing.assert_close(got, everything(), rtol=0, atol=0)
    assert destinations(routing) == {"kbench"}


@pytest.mark.slow
def test_a_small_transformer_trains_to_the_same_losses(device):
    from benchmarks.routing import train

    with kernels.enable(force=True) as routing:
        losses = train(device, steps=10)
    assert losses == train(device, steps=10)
    assert losses[-1] < losses[0]
    assert {name for name, _ in routing.counts} >= {"sub", "sub_", "bucketize"}
    assert destinations(routing) == {"kbench"}


@pytest.mark.slow
def test_code_between_two_compiled_graphs(device):
    @torch.compiler.disable(recursive=False)
    def between(x):
        return x - x[0]

    x = noise((3, 5), torch.float32, device)
    with kernels.enable(force=True) as routing:
        got = torch.compile(lambda x: between(x - 1) * 2, backend="eager")(x)
    assert_identical(got, between(x - 1) * 2)
    assert routing.counts["sub", "kbench"] >= 2
