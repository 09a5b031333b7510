"""The audit of one test, in this process, on kernels that write to memory behind torch's back."""

import ctypes
import gc
import weakref

import pytest
import torch

from kbench.pytest_plugin.findings import Kind
from kbench.pytest_plugin.watching import Watch


def written(values, into=None):
    """Returns a tensor that no operator has written, as a kernel's output is."""
    out = torch.empty_like(values) if into is None else into
    out.numpy()[...] = values.numpy()
    return out


def audit(test, precision=None):
    with (watch := Watch()).running([]):
        test()
    assert watch.tape.fault is None
    return watch.findings(precision, has_failed=False)


@pytest.mark.parametrize(("scale", "kinds"), [(1, ()), (1.001, (Kind.WRONG,))])
def test_a_kernel_that_updates_a_tensor_in_place_is_told_by_a_replay(scale, kinds):
    def test():
        x = torch.rand(64) + 1
        assert torch.allclose(written(x.log() * scale, into=x.clone()), x.log(), rtol=2e-3 * (scale > 1) + 1e-5)

    assert [each.kinds for each in audit(test)] == [kinds]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_suggested_tolerance_passes_the_kernel_on_other_seeds_and_no_larger_error(dtype):
    def sides(seed):
        x = torch.randn(32, 256, generator=torch.Generator().manual_seed(seed)).to(dtype)
        return written(x.double().softmax(-1).to(dtype)), x.softmax(-1)

    (finding,) = audit(lambda: torch.testing.assert_close(*sides(0), atol=1, rtol=0))
    assert finding.kinds == (Kind.VACUOUS,)
    tolerance = dict(zip(("atol", "rtol"), finding.tolerance, strict=True))
    for got, expected in map(sides, range(1, 20)):
        assert torch.allclose(got, expected, **tolerance) and not torch.allclose(got * 1.02, expected, **tolerance)


def test_a_test_has_the_same_values_and_random_numbers_under_the_audit():
    def run(results):
        torch.manual_seed(0)
        layer = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.LayerNorm(8))
        compiled = torch.compile(lambda x: x.sin() + 1, backend="aot_eager")
        y = compiled(layer(torch.randn(4, 8)))
        y.sum().backward()
        x = torch.randn(4, 8)
        torch.testing.assert_close(written(x.exp()), x.exp())
        results += [y.detach(), layer[0].weight.grad]

    run(plain := [])
    plain.append(torch.rand(3))
    watched = []
    assert [each.kinds for each in audit(lambda: run(watched))] == [()]
    assert all(map(torch.equal, plain, [*watched, torch.rand(3)]))


def test_a_write_past_an_allocation_is_found_in_its_guard_band():
    def test():
        out = torch.zeros(4)
        ctypes.memset(out.data_ptr() + 16, 0, 4)

    (finding,) = audit(test)
    assert finding.detail.endswith("wrote up to 4 bytes past the end of the tensor that this line allocated")


def test_a_test_that_is_too_long_is_not_audited_and_goes_on(monkeypatch):
    monkeypatch.setattr("kbench.graph.tape.MAX_NODES", 5)

    def test():
        x = sum(torch.rand(4) for _ in range(9))
        torch.testing.assert_close(written(x.exp()), x.exp())

    assert [(x.kinds, x.detail) for x in audit(test)] == [((Kind.NOT_AUDITED,), "it calls more than 5 operators")]


def test_the_copies_of_a_large_test_are_freed_although_its_watch_lives_on():
    with (watch := Watch()).running([]):
        x = torch.rand(2**21)
        torch.testing.assert_close(written(x.exp()), x.exp())
    copies = [weakref.ref(each) for each in watch.tape.constants.values()]
    gc.disable()
    try:
        watch.findings(None, has_failed=False)
        assert copies and not any(each() is not None for each in copies)
    finally:
        gc.enable()


def test_an_assertion_on_a_sum_that_overflows_is_not_loose():
    def test():
        total = torch.full((8,), 6e4, dtype=torch.float16).sum()
        torch.testing.assert_close(written(total), total)

    assert [each.kinds for each in audit(test)] == [()]


@pytest.mark.parametrize(("scale", "kinds"), [(1, (Kind.LOOSE,)), (1.001, (Kind.WRONG,))])
def test_a_large_call_is_judged_in_full_although_no_right_result_is_simulated(monkeypatch, scale, kinds):
    monkeypatch.setattr("kbench.numerics.elements.LARGE", 2**10)
    monkeypatch.setattr("kbench.numerics.elements.WINDOW", 2**9)

    def test():
        expected = torch.rand(64, 64).exp()
        got = expected.clone()
        got[-1, -1] *= scale
        torch.testing.assert_close(written(got), expected, atol=0, rtol=0.1)

    assert [each.kinds for each in audit(test)] == [kinds]
