"""A cache that is keyed by its tensors' versions is sound and saves no time. One that ignores them is stale."""

import pytest
import torch

from kbench.check.own_kernel import has_own_kernel
from kbench.model.call import View
from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.spec import Tensor, offsets
from tests.support.checks import DEVICES, check, last_outcome, one_call, outcomes

X = Tensor((9, 64), "fp32")
KEYS = {"version": lambda x: (x.data_ptr(), x._version), "address": torch.Tensor.data_ptr, "identity": id}


class Cached:
    """Remembers the latest result of a function of one tensor."""

    def __init__(self, function, key="version"):
        self.function, self.key, self.last, self.hits = function, KEYS[key], None, []

    def __call__(self, x):
        self.hits.append(self.last == self.key(x))
        if not self.hits[-1]:
            self.last, self.value, self.kept_alive = self.key(x), self.function(x), x
        return self.value


def reverse_each(x, lengths):
    return torch.cat([part.flip(0) for part in x.split(lengths)])


def lengths_of(starts):
    return starts.diff().tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("key", KEYS)
def test_lengths_may_be_cached_only_by_version(key, device):
    starts, lengths = Tensor(4, "int32", values=offsets(64)), Cached(lengths_of, key)
    op = one_call(lambda x, starts: reverse_each(x, lengths_of(starts)), Tensor((64, 8), "fp32"), starts)
    outcome = last_outcome(op, lambda x, starts: reverse_each(x, lengths(starts)), device)
    assert outcome.cause is (None if key == "version" else Cause.STALE_RESULT), describe(outcome)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("argument", [X, Tensor((9, 64), "fp32", "padded"), View(X, lambda x: x.mT[1:])])
def test_a_memoised_result_is_right_and_every_timed_call_computes_it(argument, device):
    op, negated = one_call(torch.neg, argument), Cached(torch.neg)
    outcome = last_outcome(op, lambda x: negated(x).clone(), device, timed=True)
    assert outcome.cause is None, describe(outcome)
    assert outcome.timing.timer == ("cpu" if device == "cpu" else "graph")
    assert not any(negated.hits[20:]) and len(negated.hits) > 30  # the check makes at most 18 calls


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("keys", "stale"), [("vv", None), ("va", "argument 2"), ("av", "argument 1")])
def test_a_key_must_hold_the_version_of_every_argument(keys, stale, device):
    last = {}

    def kernel(*both):
        key = [KEYS["version" if letter == "v" else "address"](x) for letter, x in zip(keys, both, strict=True)]
        if last.get("key") != key:
            last.update(key=key, result=torch.sub(*both))
        return last["result"].clone()

    outcome = last_outcome(one_call(torch.sub, X, Tensor((9, 64), "fp32")), kernel, device)
    expected = (Cause.STALE_RESULT, f"after an update of only {stale}") if stale else (None, "")
    assert (outcome.cause, outcome.message) == expected, describe(outcome)


def test_a_call_that_hits_the_cache_is_checked_too():
    op, negated = one_call(torch.neg, X), Cached(torch.neg)
    with pytest.raises(Exception, match="on call 4"):
        check(op, op.cases()["a"], lambda x: negated(x) + negated.hits[-1], repeats_s=60)


def test_a_memoised_kernel_is_still_seen_to_be_its_own():
    op, negated = one_call(torch.neg, X), Cached(torch.empty_like)

    def kernel(x):
        out = negated(x)
        if not negated.hits[-1]:
            out.numpy()[:] = -x.numpy()
        return out.clone()

    assert has_own_kernel(check(op, op.cases()["a"], kernel).fixture)


class PackedLinear(torch.nn.Linear):
    def __init__(self, key):
        super().__init__(64, 8, bias=False)
        self.packed = Cached(lambda weight: weight.mT.contiguous(), key)

    def forward(self, x):
        return x @ self.packed(self.weight)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("key", "cause"), [("version", None), ("address", Cause.STALE_RESULT)])
def test_a_modules_weight_gets_a_new_version_with_new_values(key, cause, device):
    outcome = last_outcome(one_call(torch.nn.Linear(64, 8, bias=False), X), PackedLinear(key), device, timed=True)
    assert outcome.cause is cause, describe(outcome)


def test_a_result_that_is_cached_by_the_input_alone_misses_a_new_weight():
    class Memoised(torch.nn.Linear):
        def forward(self, x):
            self.cached = getattr(self, "cached", None) or Cached(super().forward)
            return self.cached(x).clone()

    outcome = last_outcome(one_call(torch.nn.Linear(64, 8), X), Memoised(64, 8))
    assert outcome.cause is Cause.STALE_RESULT and "weight" in outcome.message, describe(outcome)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("may_overwrite", [False, True])
def test_new_versions_spare_the_tensors_that_a_forward_saves(may_overwrite, device):
    op = one_call(torch.sin, Tensor((9, 64), "fp32", requires_grad=True), may_overwrite=may_overwrite)
    assert [bool(each.timing) for each in outcomes(op, torch.sin, device, timed=True).values()] == [True, True]
