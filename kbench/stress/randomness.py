"""The stress rule for random kernels, such as dropout and sampling, of which a judge sees only one forward."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import torch

from ..calls.invocation import gradient_names, invocations, invoke
from ..calls.outputs import Outputs, returned
from ..model.call import Tensor, slots, with_parts
from ..model.op import Op
from ..model.outcome import Cause
from ..model.stops import Skipped, WrongResult
from ..model.sweeps import Case
from ..system.generators import seed_generators
from .probe import Probe, are_same
from .rule import Derived, PropertyRule

Calling = Callable[[], AbstractContextManager[Callable[..., Any]]]

_SEED_NAMES = r"(?i)seed|philox|rng"
_CALLS = 8  # if all of the reference's differ, then all of a fair kernel's are hardly ever the same
_STEP = 1 / 16  # of an input's RMS: a finite difference then has errors of about 0.4% from curvature and from bf16
_MIN_MISMATCH = 0.02  # the mask of another dropout with p = 0.05 is 5% off
_MAX_REFERENCE_MISMATCH = 0.05
_REFERENCE_FACTOR = 3  # a kernel has other random numbers than the reference, and so other errors


class Randomness(PropertyRule):
    """Tests that two calls differ, that a seed repeats a call, and that the backward belongs to its forward."""

    name = "randomness"

    def derive(self, case: Case, op: Op) -> Iterator[Derived]:
        if op.judge:
            yield Derived(self.name, case)

    def test(self, probe: Probe) -> None:
        cases = [_with_seeds_moved(probe.case, by) for by in range(_CALLS)]
        seed_generators(probe.seed)
        drawn = [probe.outputs(each) for each in cases]
        if any(are_same(each, other) for at, each in enumerate(drawn) for other in drawn[:at]):
            raise Skipped(Cause.NOTHING_TO_VARY, "the reference does not give another result in each call")
        if not are_same(probe.seeded_outputs(), drawn[0]):
            raise Skipped(Cause.MEANINGLESS, "a seed does not repeat the reference's result")
        if probe.case.backward:
            _test_backward(probe)
            return
        seed_generators(probe.seed)
        first = probe.kernel_outputs()
        if all(are_same(probe.kernel_outputs(each), first) for each in cases[1:]):
            raise WrongResult(Cause.WRONG_RANDOMNESS, f"{_CALLS} calls gave one result, and the reference's all differ")
        seed_generators(probe.seed)
        if not are_same(probe.kernel_outputs(), first):
            raise WrongResult(Cause.WRONG_RANDOMNESS, "two calls differ although torch.manual_seed came before each")


def _with_seeds_moved(case: Case, by: int) -> Case:
    """Returns a case in which each argument that is named like a seed has `by` added to it."""
    names, call = count(), case.call
    is_seed = [re.search(_SEED_NAMES, slot.title) for slot, _ in slots(call.parts, call.positional)]

    def moved(each: Any) -> Any:
        if not (is_seed[next(names)] and by):
            return each
        if isinstance(each, Tensor):
            return replace(each, arrange=lambda x: (each.arrange(x) if each.arrange else x) + by)
        return each + by if type(each) is int else each

    return replace(case, call=with_parts(call, **call.parts.replace_leaves(moved)._asdict()))


def _test_backward(probe: Probe) -> None:
    """Holds the kernel's gradients against finite differences of its own forward, under one seed."""
    of_reference = _mismatches(probe, partial(probe.reference, probe.inputs()))
    testable = {name: each for name, each in of_reference.items() if each <= _MAX_REFERENCE_MISMATCH}
    if not testable:
        raise Skipped(Cause.MEANINGLESS, "the reference's own gradients do not match its finite differences")
    for name, each in _mismatches(probe, probe.kernel).items():
        if name in testable and not each <= max(_MIN_MISMATCH, _REFERENCE_FACTOR * testable[name]):
            message = f"{name} is {each:.0%} off the finite differences of its own forward under the same seed"
            raise WrongResult(Cause.WRONG_RANDOMNESS, f"{message}, and the reference's {testable[name]:.1%}")


def _mismatches(probe: Probe, calling: Calling) -> dict[str, float]:
    """Returns, for each gradient by name, how far the change that it predicts is from the change in the forward.

    The change is that of Σ g·y for an incoming gradient g, when an input moves along its gradient. It also moves along
    the gradient under another seed, which shows elements that are wrongly zero.
    """
    incoming, gradients = _gradients(probe, calling, probe.seed)
    _, others = _gradients(probe, calling, probe.seed + 1)

    def forward(name: str, values: torch.Tensor) -> float:
        listed = probe.inputs()
        inputs = listed.changed(lambda x: values.clone() if x is listed.tensors()[name] else x)
        seed_generators(probe.seed)
        with calling() as function:
            outputs = returned(invoke(function, inputs))
        return sum(float((outputs[output].double() * each).sum()) for output, each in incoming.items())

    found, inputs = {}, probe.inputs()
    for name, title in gradient_names(inputs).items():
        values, gradient, off = inputs.tensors()[name], gradients[title].double(), []
        for direction in (gradient, others[title].double()):
            step = direction * (_STEP * values.double().norm() / direction.norm()).nan_to_num(0, 0, 0)
            high, low = ((values + sign * step).to(values.dtype) for sign in (1, -1))
            moved = high.double() - low.double()
            actual, predicted = forward(name, high) - forward(name, low), float((gradient * moved).sum())
            off.append(abs(actual - predicted) / (float(gradient.norm() * moved.norm()) or torch.nan))
        found[title] = float(torch.tensor(off).max())
    return found


def _gradients(probe: Probe, calling: Calling, seed: int) -> tuple[Outputs, Outputs]:
    """Returns random incoming gradients and the gradients for them. Another forward comes before the backward."""
    inputs, other, generator = probe.inputs(), probe.inputs(), torch.Generator().manual_seed(probe.seed)
    seed_generators(seed)
    with calling() as function, invocations(inputs, function) as (call,):
        call.forward()
        outputs = call.differentiable_outputs()
        if not outputs:
            raise WrongResult(Cause.MISSING_GRADIENT, "no output has a grad_fn")
        incoming = {name: torch.randn(x.shape, generator=generator, device="cpu").to(x) for name, x in outputs.items()}
        invoke(function, other)  # as another layer's would, which exposes a mask or a seed that is kept globally
        return incoming, call.backward({name: each.clone() for name, each in incoming.items()})().by_name
