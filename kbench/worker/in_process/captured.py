"""Finds the trainable tensors that a kernel and its reference reach without an argument, as through a closure."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ...model.call import Call, Parts, with_parts
from ..dispatch import is_plain
from ..inputs import Inputs
from ..invocation import invocations
from ..modules import shares_state
from .views import describe_call


def with_captured(
    inputs: Inputs, reference: Callable[..., Any], kernel: Callable[..., Any], device: torch.device
) -> Call:
    """Returns the call, with a gradient for each such tensor that is in the autograd graphs of both functions.

    They join the call's state. A module's parameters count too, unless the other function takes them.
    """
    call, own = inputs.call, {each.data_ptr() for each in inputs.tensors().values()}
    reached, is_shared = _leaves_of(reference, inputs), shares_state(reference, kernel, call)
    if reached.keys() - own or (call.parts.state and not is_shared):
        of_kernel = _leaves_of(kernel, inputs)
        reached = {address: leaf for address, leaf in reached.items() if address in of_kernel}
    state = dict(call.parts.state)
    for name, made in inputs.parts.state.items():
        if not (is_shared or made.data_ptr() in reached):
            state[name] = replace(state[name], requires_grad=False)
    outside = (x for at, x in reached.items() if at not in own and is_plain(x) and (x.is_cpu or x.device == device))
    captured = {f"captured tensor {number} {list(x.shape)}": x for number, x in enumerate(outside, 1)}
    call = with_parts(call, state=state | dict(describe_call(Parts((), captured), device).kwargs))
    call.captured = captured
    return call


def _leaves_of(function: Callable[..., Any], inputs: Inputs) -> dict[int, torch.Tensor]:
    """Returns the leaves of one call's graph by address.

    There are none if the graph goes on into an older one of the caller's, since a backward would free that.
    """
    first_node = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
    try:
        with torch.enable_grad(), invocations(inputs, function) as (call,):
            call.forward()
    except Exception:  # the check itself will raise it, unless it comes only with gradients
        return {}
    waiting: list[Any] = [each.grad_fn for each in call.differentiable_outputs().values()]
    found, seen = {}, {None}
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if type(node).__name__ == "AccumulateGrad":
            found[node.variable.data_ptr()] = node.variable
        elif node._sequence_nr() < first_node:
            return {}
        waiting += [each for each, _ in node.next_functions]
    return found
