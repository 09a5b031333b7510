"""What is particular to a backward: the gradients that come in, and those that fail to come out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ..calls.inputs import Arguments
from ..calls.invocation import invocations
from ..calls.outputs import Gradients
from ..model.call import Call, Tensor, with_parts
from ..model.layouts import is_distinct
from ..model.outcome import Cause
from ..model.stops import Skipped, WrongResult
from ..model.sweeps import Case
from ..numerics import elements

# As behind a transpose or a slice, a sum over the batch, and a sum over everything.
_OTHER_LAYOUTS = (("transposed", "stepped"), ("broadcast",), ("expanded",))


class NoGradient(ValueError):
    pass


def with_incoming(reference: Callable[..., Any], arguments: Arguments) -> Call:
    """The call, with a gradient for each output of the reference that takes one."""
    with invocations(arguments, reference) as (call,):
        call.forward()
        outputs = call.differentiable_outputs()
    if not outputs:
        raise NoGradient("nothing that the reference returns has a gradient, although the case has requires_grad")
    is_on_gpu = any(each.is_cuda for each in arguments.tensors().values())
    incoming = {
        name: Tensor(tuple(each.shape), str(each.dtype), on_cpu=is_on_gpu and each.is_cpu)
        for name, each in outputs.items()
    }
    return with_parts(arguments.call, incoming=incoming)


def in_other_layouts(case: Case) -> Iterator[Case]:
    """The same backward, with incoming gradients that are not contiguous."""

    def relaid(spec: Tensor, layouts: tuple[str, ...]) -> Tensor:
        return next((replace(spec, layout=each) for each in layouts if is_distinct(each, spec.shape)), spec)

    given = case.call.parts.incoming
    seen = [[each.placement for each in given.values()]]
    for layouts in _OTHER_LAYOUTS:
        incoming = {name: relaid(spec, layouts) for name, spec in given.items()}
        if (placements := [each.placement for each in incoming.values()]) not in seen:
            seen.append(placements)
            yield replace(case, call=with_parts(case.call, incoming=incoming))


def describe_incoming(case: Case) -> tuple[str, ...]:
    layouts = dict.fromkeys(each.layout for each in case.call.parts.incoming.values() if each.layout != "contiguous")
    return (f"it is right for a contiguous incoming gradient, and this one is {' and '.join(layouts)}",) * bool(layouts)


def require_gradients(got: Gradients, expected: Gradients, is_optional: bool) -> None:
    """Raises if a gradient is missing or doubled. None will do where the reference's gradient is zero."""
    if got.detached and is_optional:
        raise Skipped(Cause.NO_BACKWARD, "its result has no gradient")
    if got.detached:
        advice = "give the kernel a backward, or detach that output in the reference"
        raise WrongResult(Cause.MISSING_GRADIENT, f"{got.detached[0]} has no grad_fn; {advice}")
    for name in (name for name in got.doubled if name not in expected.doubled):
        raise WrongResult(Cause.DOUBLED_GRADIENT, f"{name} is returned and also added into .grad; do only the first")
    for name in got.absent:
        if not elements.is_zero(expected.by_name[name]):
            raise WrongResult(Cause.MISSING_GRADIENT, f"{name} is None")
