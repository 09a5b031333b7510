"""kbench.testing.assert_matches, on the caller's own tensors."""

import dataclasses
import threading
from collections import OrderedDict, UserDict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kbench
from kbench.testing import assert_matches
from tests.check.guards.tables import is_dropout, weighted_rms_norm
from tests.check.guards.training import FrozenBias, LayerNorm, rms_norm_with
from tests.support.checks import DEVICES


@pytest.fixture(params=DEVICES)
def randn(request):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(request.param, torch.bfloat16)


def test_gradients_are_checked_where_an_argument_requires_them(randn):
    x, weight = randn(33, 65), randn(65)
    assert_matches(rms_norm_with("no correction"), weighted_rms_norm, (x, weight))
    x.requires_grad_()
    assert_matches(rms_norm_with("no dweight"), weighted_rms_norm, (x, weight))
    with pytest.raises(AssertionError, match="in the backward, wrong values: in the gradient of x"):
        assert_matches(rms_norm_with("no correction"), weighted_rms_norm, (x, weight))
    with pytest.raises(AssertionError, match="this one is transposed"):
        assert_matches(rms_norm_with("no strides"), weighted_rms_norm, (x, weight))
    with torch.inference_mode():
        assert_matches(rms_norm_with("no correction"), weighted_rms_norm, (x, weight))
    assert_matches(torch.argmax, torch.argmax, x)
    assert x.grad is None


def test_the_arguments_and_the_random_state_are_left_as_they_were(randn):
    x = randn(9, 65)
    before, state = x.clone(), torch.get_rng_state()
    assert_matches(torch.sin_, torch.sin, x, may_overwrite=True)
    assert_matches(torch.sin_, torch.sin_, [x])
    assert_matches(F.dropout, F.dropout, x, judge=is_dropout)
    with pytest.raises(AssertionError, match=r'may_overwrite=\["input"\]'):
        assert_matches(torch.sin_, torch.sin, x)
    assert (torch.equal(x, before), x._version, torch.equal(torch.get_rng_state(), state)) == (True, 0, True)


def test_the_kernel_gets_the_same_strides_alignment_overlap_and_keywords(randn):
    whole, seen = randn(40, 130), set()

    def kernel(a, b, *, alpha):
        seen.add((a.stride(), a.data_ptr() % 16, b.data_ptr() - a.data_ptr(), b.stride(), alpha))
        return torch.sub(a, b, alpha=alpha)

    assert_matches(kernel, torch.sub, (whole[7:, 1::2], whole[8, 1:66].expand(33, 65)), {"alpha": 2})
    assert seen == {((130, 2), (7 * 130 + 1) * 2 % 16, 260, (0, 1), 2)}


def test_the_guards_are_on(randn):
    def leaves_three_columns(x):
        out = torch.empty_like(x)
        out[:, :64] = x[:, :64]
        return out

    with pytest.raises(AssertionError, match=r"output left unwritten: .* only the last 3 columns"):
        assert_matches(leaves_three_columns, torch.clone, randn(9, 67))


def test_precision_and_modules_are_as_in_a_table(randn):
    x = randn(9, 65).float() / 3
    assert_matches(lambda x: x.half().exp().float(), torch.exp, x, precision="fp16")
    with pytest.raises(AssertionError, match="times the error that rounding explains"):
        assert_matches(lambda x: x.half().exp().float(), torch.exp, x)
    assert_matches(LayerNorm(65), torch.nn.LayerNorm(65), x)
    with pytest.raises(AssertionError, match="wrong values"):
        assert_matches(LayerNorm(65, "no bias"), torch.nn.LayerNorm(65), x)


def test_what_cannot_be_judged_is_no_pass():
    with pytest.raises(kbench.UsageError, match="draws random numbers"):
        assert_matches(F.dropout, F.dropout, torch.ones(9))
    with pytest.raises(kbench.UsageError, match="takes dense tensors"):
        assert_matches(torch.neg, torch.neg, torch.eye(3).to_sparse())
    with pytest.raises(kbench.UsageError, match="every output is empty"):
        assert_matches(lambda x: x * 3, torch.clone, torch.ones(0))
    with pytest.raises(kbench.UsageError, match="wrote no argument and returned NoneType"):
        assert_matches(lambda x: None, lambda x: None, torch.ones(2))
    with pytest.raises(kbench.UsageError, match="which kbench cannot compare"):
        assert_matches(Plain, Plain, (torch.ones(2), None))
    assert_matches(torch.sum, torch.sum, torch.ones(0))


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    x: torch.Tensor
    w: torch.Tensor


class Plain:
    def __init__(self, x, w):
        self.x, self.w, self.lock, self.itself = x, w, threading.Lock(), self


class WithAttributes(OrderedDict):
    def __getattr__(self, name):
        return self[name] if name in self else super().__getattribute__(name)


class Wrapped(UserDict):
    x, w = (property(lambda self, name=name: self[name]) for name in "xw")


@pytest.fixture(params=[Record, Plain, SimpleNamespace, WithAttributes, Wrapped])
def box(request):
    return request.param


def unboxed(function):
    return lambda b: function(b.x, b.w)


def test_gradients_of_tensors_in_objects_are_judged(box, randn):
    given = box(x=randn(8, 33).requires_grad_(), w=randn(33).requires_grad_())
    assert_matches(unboxed(rms_norm_with(None)), unboxed(weighted_rms_norm), [given])
    with pytest.raises(AssertionError, match=r"in the gradient of b\S+w"):
        assert_matches(unboxed(rms_norm_with("zero dweight")), unboxed(weighted_rms_norm), [given])
    assert given.w.grad is None


def test_writes_to_tensors_in_objects_are_judged_and_reach_only_copies(box, randn):
    given = box(x=randn(9), w=None)
    before = given.x.clone()
    assert_matches(lambda b: b.x.add_(1), lambda b: b.x.add_(1), [given])
    assert_matches(lambda b: b.x.mul_(2), lambda b: b.x * 2, [given], may_overwrite=["b"])
    assert_matches(lambda b: -b.x, lambda b: b.x, [given], judge=lambda got, _, b: got == -b.x)
    with pytest.raises(AssertionError, match="changes its input"):
        assert_matches(lambda b: (b.x * 2, b.x.zero_())[0], lambda b: b.x * 2, [given])
    assert torch.equal(given.x, before)


def test_what_the_reference_assigns_is_judged():
    def append(cache, x, step=1):
        cache.keys, cache.length = torch.cat([cache.keys, x]), cache.length + step
        cache._scratch = step
        return x * 2

    def with_a_plan(cache, x):
        cache.plan = "only the kernel has this"
        return append(cache, x)

    cache, x = SimpleNamespace(keys=torch.randn(3), length=3), torch.randn(1)
    assert_matches(with_a_plan, append, (cache, x))
    with pytest.raises(AssertionError, match=r"argument 1\.length"):
        assert_matches(lambda *given: append(*given, 0), append, (cache, x))
    with pytest.raises(AssertionError, match=r"argument 1\.keys"):
        assert_matches(append, lambda cache, x: x * 2, (cache, x))
    with pytest.raises(AssertionError, match=r"argument 1\[0\]"):
        assert_matches(lambda out, x: out.append(x * 3), lambda out, x: out.append(x * 2), (outs := [], x))
    assert (len(cache.keys), vars(cache).keys(), outs) == (3, {"keys", "length"}, [])


def test_an_object_that_cannot_be_copied_is_refused():
    class Owner(Plain):
        def __del__(self):
            pass

    class Singleton(Plain):
        def __deepcopy__(self, memo):
            return self

    for given in (Owner(torch.ones(2), None), Singleton(torch.ones(2), None), Record(torch.ones(2), np.array(["a"]))):
        with pytest.raises(kbench.UsageError, match="argument 1"):
            assert_matches(lambda b: b.x.add_(1), lambda b: b.x.add_(1), [given])
        assert given.x.tolist() == [1, 1]


@pytest.mark.parametrize("view", [lambda a: a, np.transpose, lambda a: a[::-1, ::2], lambda a: a[0, 0, ...]])
def test_numpy_arrays_are_copied_and_judged(view):
    array = view(np.arange(1, 13, dtype=np.float32).reshape(3, 4))
    before = array.copy()

    def double(a):
        assert (type(a), a.strides) == (np.ndarray, array.strides) or a.dtype != array.dtype
        a *= 2

    assert_matches(double, double, [array])
    with pytest.raises(AssertionError, match="wrong values"):
        assert_matches(lambda a: a.fill(7), double, [array])
    with pytest.raises(AssertionError, match="changes its input"):
        assert_matches(lambda a: (a + 1, a.fill(0))[0], lambda a: a + 1, [array])
    assert (array == before).all()


def test_a_modules_gradients_are_judged_though_no_input_needs_one(randn):
    x, reference = randn(9, 65).float(), torch.nn.LayerNorm(65)
    with pytest.raises(AssertionError, match="the gradient of bias is None"):
        assert_matches(FrozenBias(65), reference, x)
    with torch.no_grad():
        assert_matches(FrozenBias(65), reference, x)
    with pytest.raises(AssertionError, match=r"the gradient of norm\.bias is None"):
        assert_matches(FrozenBias.forward, lambda norm, x: norm(x), (reference.to(x.device), x))
    assert reference.weight.grad is None


def test_a_kernel_for_inference_needs_no_backward_for_a_modules_sake(randn):
    def through_numpy(x, weight, bias):
        x, weight, bias = (torch.from_numpy(each.cpu().numpy()).to(x.device) for each in (x, weight, bias))
        return F.layer_norm(x, [65], weight, bias)

    def detached(x, weight, bias):
        return F.layer_norm(x, [65], weight, bias).detach()

    for kernel in (through_numpy, detached):
        assert_matches(kernel, torch.nn.LayerNorm(65), randn(9, 65).float())


def test_threads_get_the_same_verdicts(randn):
    given = randn(33, 65).requires_grad_(), randn(65)
    with ThreadPoolExecutor(4) as pool:
        bugs = [None, "no correction"] * 2
        checks = [pool.submit(assert_matches, rms_norm_with(bug), weighted_rms_norm, given) for bug in bugs]
    assert [type(each.exception()) for each in checks] == [type(None), AssertionError] * 2


def test_both_sides_run_under_the_callers_autocast(randn):
    x, w = (randn(*shape).float().div(3).requires_grad_() for shape in ((33, 64), (65, 64)))

    def fused(x, w):
        with torch.autocast(x.device.type, enabled=False):
            return F.linear(x.bfloat16().float(), w.bfloat16().float())

    with torch.autocast(x.device.type, torch.bfloat16):
        assert_matches(F.linear, F.linear, (x, w))
        assert_matches(lambda x, w: fused(x, w).bfloat16(), F.linear, (x, w))
        assert_matches(fused, lambda x, w: F.linear(x, w).float(), (x, w))
        assert_matches(lambda x, weight: fused(x, weight).bfloat16(), torch.nn.Linear(64, 65, bias=False), x)
        with pytest.raises(AssertionError, match="wrong values"):
            assert_matches(lambda x, w: F.linear(x[:, 1:], w[:, 1:]), F.linear, (x, w))
        with pytest.raises(AssertionError, match="wrong values"):  # autocast leaves this in fp32
            assert_matches(lambda x: x.bfloat16().sin().float(), torch.sin, x)
        assert torch.is_autocast_enabled(x.device.type)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("style", ["closure", "module", "method"])
def test_gradients_of_weights_that_both_sides_reach_by_themselves_are_judged(randn, style, dtype):
    x = randn(33, 65).to(dtype)
    norm = torch.nn.RMSNorm(65, 1e-6).to(x)
    norm.weight.data, norm.weight.grad = randn(65).to(dtype), torch.ones(65).to(x)
    reference = {"closure": lambda x: weighted_rms_norm(x, norm.weight), "module": norm, "method": norm.forward}[style]
    assert_matches(lambda x: rms_norm_with(None)(x, norm.weight), reference, x)
    with pytest.raises(AssertionError, match="in the backward, wrong values: in the gradient of"):
        assert_matches(lambda x: rms_norm_with("zero dweight")(x, norm.weight), reference, x)
    frozen = norm.weight.detach()
    assert_matches(lambda x: rms_norm_with(None)(x, frozen), reference, x.requires_grad_())
    assert (norm.weight.grad == 1).all()


def test_the_callers_own_graph_is_left_whole(randn):
    leaf = randn(9).requires_grad_()
    weight = leaf.exp()
    assert_matches(lambda x: x * weight, lambda x: weight * x, randn(9).requires_grad_())
    weight.sum().backward()
    assert torch.equal(leaf.grad, weight)


def test_equal_weights_of_two_closures_are_paired(randn):
    x, weight = randn(33, 65), randn(65)
    ours, theirs = weight.clone().requires_grad_(), weight.clone().requires_grad_()
    assert_matches(lambda x: rms_norm_with(None)(x, ours), lambda x: weighted_rms_norm(x, theirs), x)
    with pytest.raises(AssertionError, match="in the gradient of captured tensor 1"):
        assert_matches(lambda x: rms_norm_with("zero dweight")(x, ours), lambda x: weighted_rms_norm(x, theirs), x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_kernel_runs_in_the_callers_grad_mode(mode):
    with mode(), pytest.raises(AssertionError, match="wrong values"):
        assert_matches(lambda x: x * torch.is_grad_enabled(), torch.clone, torch.ones(3))


def test_a_cache_that_starts_empty_is_copied_and_a_constant_object_is_not():
    class Holder:
        def __init__(self, **attributes):
            vars(self).update(attributes)

    fast = Holder(name="fast")
    cache, x = Holder(keys=[], mode=fast), torch.randn(4)

    def appending(factor):
        return lambda cache, mode, x: (cache.keys.append(factor * x), cache.mode is mode is fast or 1 / 0, -x)[2]

    assert_matches(appending(2), appending(2), (cache, fast, x))
    with pytest.raises(AssertionError, match=r"argument 1\.keys\[0\]"):
        assert_matches(appending(3), appending(2), (cache, fast, x))
    assert cache.keys == []


def test_a_tensors_grad_and_attributes_reach_the_copies(randn):
    weight = torch.nn.Parameter(randn(9))
    weight.grad, weight.rate = randn(9), 0.5
    before = weight.detach().clone(), weight.grad.clone()

    def step(factor):
        return torch.no_grad()(lambda parameters: parameters[0].sub_(parameters[0].grad * factor * parameters[0].rate))

    assert_matches(step(1), step(1), [[weight]])
    with pytest.raises(AssertionError, match="wrong values"):
        assert_matches(step(9), step(1), [[weight]])
    assert_matches(lambda w: w * w.rate, lambda w: w / 2, weight)
    assert all(map(torch.equal, (weight, weight.grad), before))
