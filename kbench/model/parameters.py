"""Reads the parameters of a function or of an `nn.Module`'s forward."""

import inspect
from collections.abc import Callable
from typing import Any

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def is_module(function: object) -> bool:
    import torch

    return isinstance(function, torch.nn.Module)


def signature_of(function: Any) -> inspect.Signature | None:
    """Returns a function's signature, or None for compiled code. A pure wrapper has that of what it wraps."""
    function = function.forward if is_module(function) else function
    try:
        outer = inspect.signature(function, follow_wrapped=False)
        passes_all_on = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in outer.parameters.values())
        return inspect.signature(function) if passes_all_on else outer
    except (TypeError, ValueError):
        return None


def parameters_of(reference: Callable[..., Any]) -> list[inspect.Parameter]:
    """Returns a function's parameters. For one of torch's built-ins, they come from its testing override."""
    from torch.overrides import get_testing_overrides

    signature = signature_of(reference)
    if signature is None and inspect.isroutine(reference):
        signature = signature_of(get_testing_overrides().get(reference))
    return list(signature.parameters.values()) if signature else []


def positional_names(reference: Callable[..., Any]) -> list[str]:
    return [each.name for each in parameters_of(reference) if each.kind in _POSITIONAL]
