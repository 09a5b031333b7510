"""Lets an `nn.Module` be a reference or a kernel: its parameters and buffers, its state, become tensors of the case."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from .._compat.tensors import own_buffers, own_parameters
from ..model import dtypes
from ..model.call import Call, Tensor, with_parts
from ..model.parameters import signature_of
from ..model.sweeps import Case
from ..model.values import Given
from .fp4 import PACKED

State = Mapping[str, torch.Tensor]

_STATISTICS = ("running_mean", "running_var")


def with_state(case: Case, reference: Callable[..., Any], kernel: Callable[..., Any], trains: bool = False) -> Call:
    """Returns the case's call, with the state of the reference, or else that of the kernel.

    Parameters have gradients if the caller `trains` them, or if both functions share them and an argument has one.
    """
    call, modules = case.call, [each for each in (reference, kernel) if _state_of(each)]
    if not modules or call.module is not None:
        return call
    owner = modules[0]
    assert isinstance(owner, Module)
    parameters = dict(owner.named_parameters())
    is_shared = shares_state(reference, kernel, call)
    if len(modules) == 2:
        _counterparts(kernel, owner)  # raises, before anything runs
    has_gradients = trains or (is_shared and any(each.requires_grad for each in call.tensors))
    state = {}
    for position, (name, own) in enumerate(_state_of(owner).items()):
        follows = _is_cast(own) and case.dtype in dtypes.FLOATS
        is_learnt = (name in parameters or name.endswith(_STATISTICS)) and own.is_floating_point()
        varies = is_shared and is_learnt and own.dtype is not PACKED
        state[name] = Tensor(
            tuple(own.shape),
            case.dtype if follows else str(own.dtype),
            values=Given(partial(_values, own.detach(), position, varies)),
            requires_grad=has_gradients and own.requires_grad,
        )
    call = with_parts(call, state=state)
    call.module = owner
    return call


def shares_state(reference: Callable[..., Any], kernel: Callable[..., Any], call: Call) -> bool:
    """Whether both are modules with state, or one is and the other takes its parameters as arguments."""
    are_modules = bool(_state_of(reference) and _state_of(kernel))
    return are_modules or takes_state(kernel, reference, call) or takes_state(reference, kernel, call)


def takes_state(kernel: Callable[..., Any], reference: Callable[..., Any], call: Call) -> bool:
    """Whether a plain function is given a module's tensors besides the call's arguments."""
    return isinstance(reference, Module) and bool(
        _keywords_for(kernel, call, tuple(dict(reference.named_parameters())))
    )


def _is_cast(tensor: torch.Tensor) -> bool:
    """Whether a module's tensor follows the dtype of the case. Quantised floats keep their own."""
    return tensor.is_floating_point() and tensor.itemsize > 1


def _values(own: torch.Tensor, position: int, varies: bool, seed: int, draw: int) -> torch.Tensor:
    """Returns a draw of a parameter: its own values times noise from 0.5 to 1.5, or noise alone for zeros.

    A weight of ones or a bias of zeros would hide a kernel that ignores it.
    """
    if not varies:
        return own
    generator = torch.Generator(own.device).manual_seed((seed * 64 + draw) * 2**16 + position)
    noise = torch.rand(own.shape, device=own.device, generator=generator)
    return noise.add_(0.5).mul_(own.float()) if own.float().any() else noise.sub_(0.5)


class Shared(NamedTuple):
    """How a function receives a call's state. Each field maps the function's own names to those of the state."""

    as_attributes: Mapping[str, str] = {}
    as_keywords: Mapping[str, str] = {}


def shared_with(function: Callable[..., Any], call: Call) -> Shared:
    if call.module is None:
        return Shared()
    if _state_of(function):
        return Shared(as_attributes=_counterparts(function, call.module))
    parameters = tuple(dict(call.module.named_parameters()))
    return Shared(as_keywords=_keywords_for(function, call, parameters, tuple(call.parts.state)))


@contextmanager
def sharing(function: Callable[..., Any], call: Call, state: State) -> Iterator[Callable[..., Any]]:
    """Yields `function` as it is to be called, with `state` in the place of its own."""
    if call.module is None:
        yield function
        return
    placed = [(call.module, state)]  # a plain function may reach for the module's tensors too
    shared = shared_with(function, call)
    if function is not call.module and _state_of(function):
        placed.append((function, _translated(function, shared.as_attributes, state)))
    if shared.as_keywords:
        function = partial(function, **{keyword: state[name] for keyword, name in shared.as_keywords.items()})
    swaps = [each for module, tensors in placed for each in _swaps(module, tensors)]
    try:
        for holder, name, _, new in swaps:
            holder[name] = new
        yield function
    finally:
        for holder, name, old, _ in swaps:
            holder[name] = old


def _swaps(module: Module, state: State) -> Iterator[tuple[dict[str, Any], str, torch.Tensor, torch.Tensor]]:
    """Yields the dict, the key, the old tensor and the new one for each place that holds a module's state.

    A tied weight has one name and several places.
    """
    by_identity = {id(own): state[name] for name, own in _state_of(module).items()}
    for part in module.modules():
        for holder in (own_parameters(part), own_buffers(part)):
            yield from ((holder, name, own, by_identity[id(own)]) for name, own in holder.items() if own is not None)


def _translated(module: Any, names: Mapping[str, str], state: State) -> State:
    """Returns the state under `module`'s own names. A buffer that only it has moves to the state's device and dtype."""
    like = next((each for each in state.values() if _is_cast(each)), next(iter(state.values())))
    return {
        name: state[names[name]] if name in names else own.to(like if _is_cast(own) else like.device)
        for name, own in _state_of(module).items()
    }


def _counterparts(module: Any, owner: Module) -> dict[str, str]:
    """Maps the names of `module`'s parameters and buffers to `owner`'s: by name where they match, else in order."""
    found: dict[str, str] = {}
    for kind in (Module.named_parameters, Module.named_buffers):
        own, theirs = ({name: list(x.shape) for name, x in kind(each)} for each in (module, owner))
        found |= {name: name for name in own if own[name] == theirs.get(name)}
        left, right = ([name for name in each if name not in found] for each in (own, theirs))
        if [own[name] for name in left] == [theirs[name] for name in right]:
            found |= zip(left, right, strict=True)
        elif kind is Module.named_parameters:
            kernels, references = _listed(left, own), _listed(right, theirs)
            raise ValueError(f"the kernel's parameters do not match the reference's: {kernels} against {references}")
    return found


def _listed(names: list[str], shapes: Mapping[str, list[int]]) -> str:
    return ", ".join(f"{name} {shapes[name]}" for name in names[:4]) or "nothing"


def _keywords_for(
    function: Any, call: Call, parameters: tuple[str, ...], state: tuple[str, ...] = ()
) -> dict[str, str]:
    """Maps a plain function's spare parameters to a module's tensors: by name, or else all parameters in order."""
    signature = signature_of(function)
    rest = [*signature.parameters.values()][len(call.args) :] if signature else []
    rest = [x for x in rest if x.name not in call.kwargs and x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)]
    spelt = {name.replace(".", "_"): name for name in state or parameters}
    named = {each.name: spelt[each.name] for each in rest if each.name in spelt}
    required = [each.name for each in rest if each.default is inspect.Parameter.empty]
    if set(parameters) <= set(named.values()):
        return named
    return dict(zip(required, parameters, strict=True)) if len(required) == len(parameters) else {}


def _state_of(function: Any) -> dict[str, torch.Tensor]:
    return dict([*function.named_parameters(), *function.named_buffers()]) if isinstance(function, Module) else {}
