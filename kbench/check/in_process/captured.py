"""Finds the trainable tensors that a kernel and its reference reach without an argument, as through a closure."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..._compat.tensors import next_node_number, node_number
from ...calls.dispatch import is_plain
from ...calls.inputs import Inputs
from ...calls.invocation import invocations
from ...calls.modules import shares_state
from ...model.call import Call, Parts, with_parts
from .views import describe_call


def with_captured(
    inputs: Inputs, reference: Callable[..., Any], kernel: Callable[..., Any], device: torch.device
) -> Call:
    """Returns the call, with a gradient for each such tensor that is in the autograd graphs of both functions.

    They join the call's state. A module's parameters count too, unless the other function takes them.
    """
    call, own = inputs.call, {each.data_ptr() for each in inputs.tensors().values()}
    theirs, is_shared = _leaves_of(reference, inputs), shares_state(reference, kernel, call)
    ours = _leaves_of(kernel, inputs) if theirs.keys() - own or (call.parts.state and not is_shared) else {}
    state = dict(call.parts.state)
    for name, made in inputs.parts.state.items():
        if not (is_shared or made.data_ptr() in theirs.keys() & ours.keys()):
            state[name] = replace(state[name], requires_grad=False)

    def outside(leaves: dict[int, torch.Tensor]) -> list[torch.Tensor]:
        return [x for at, x in leaves.items() if at not in own and is_plain(x) and (x.is_cpu or x.device == device)]

    pairs = _pairs(outside(theirs), outside(ours))
    named = {f"captured tensor {number} {list(pair[0].shape)}": pair for number, pair in enumerate(pairs, 1)}
    described = describe_call(Parts((), {name: first for name, (first, _) in named.items()}), device)
    call = with_parts(call, state=state | dict(described.kwargs))
    call.captured = {
        id(function): {name: pair[side] for name, pair in named.items()}
        for side, function in enumerate((reference, kernel))
    }
    return call


def _pairs(theirs: list[torch.Tensor], ours: list[torch.Tensor]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pairs each leaf of the reference with itself, or else with the kernel's only leaf that has the same values."""

    def twins(leaf: torch.Tensor, among: list[torch.Tensor]) -> list[torch.Tensor]:
        form = leaf.shape, leaf.stride(), leaf.dtype, leaf.device
        alike = (x for x in among if (x.shape, x.stride(), x.dtype, x.device) == form)
        return [x for x in alike if torch.equal(x, leaf)]

    shared = set(map(id, theirs)) & set(map(id, ours))
    left, right = ([x for x in each if id(x) not in shared] for each in (theirs, ours))
    unique = [(x, found[0]) for x in left if len(found := twins(x, right)) == 1 == len(twins(x, left))]
    return [(x, x) for x in theirs if id(x) in shared] + unique


def _leaves_of(function: Callable[..., Any], inputs: Inputs) -> dict[int, torch.Tensor]:
    """Returns the leaves of one call's graph by address.

    There are none if the graph goes on into an older one of the caller's, since a backward would free that.
    """
    first_node = next_node_number()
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
        elif node_number(node) < first_node:
            return {}
        waiting += [each for each, _ in node.next_functions]
    return found
