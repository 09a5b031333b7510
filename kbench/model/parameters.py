"""What a function or an `nn.Module` calls its parameters."""

import inspect
from collections.abc import Callable
from typing import Any

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def is_module(function: object) -> bool:
    import torch

    return isinstance(function, torch.nn.Module)


def signature_of(function: Any) -> inspect.Signature | None:
    """None for compiled code. A wrapper that passes everything on has the signature of what it wraps."""
    function = function.forward if is_module(function) else function
    try:
        outer = inspect.signature(function, follow_wrapped=False)
        passes_all_on = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in outer.parameters.values())
        return inspect.signature(function) if passes_all_on else outer
    except (TypeError, ValueError):
        return None


def parameters_of(reference: Callable[..., Any]) -> list[inspect.Parameter]:
    """torch's built-in functions have no signature, but it keeps a stand-in for each."""
    from torch.overrides import get_testing_overrides

    signature = signature_of(reference)
    if signature is None and inspect.isroutine(reference):
        signature = signature_of(get_testing_overrides().get(reference))
    return list(signature.parameters.values()) if signature else []


def positional_names(reference: Callable[..., Any]) -> list[str]:
    return [each.name for each in parameters_of(reference) if each.kind in _POSITIONAL]
