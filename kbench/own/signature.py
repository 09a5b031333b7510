"""Whether a user's function takes a case's arguments."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..spec import Call
from ..text import one_line
from . import blame


def misfit(function: Callable[..., Any], call: Call) -> str | None:
    """Why not, if its signature says."""
    signature = _signature(function)
    if signature is None:
        return None
    try:
        signature.bind(*call.args, **call.kwargs)
    except TypeError as error:
        if lacking := [name for name in call.kwargs if name not in signature.parameters and not _is_open(signature)]:
            return _lacks(lacking)
        return f"its signature does not fit {len(call.args)} positional arguments ({error})"
    return None


def declined(error: BaseException, function: Callable[..., Any], call: Call) -> str | None:
    """Why, if what it raised says that the call is not for it."""
    if isinstance(error, NotImplementedError):
        said = one_line(blame.message(error), 400)
        return "not implemented" + f": {said}" * bool(said)
    return misfit_in(error, function, call)


def misfit_in(error: BaseException, function: Callable[..., Any], call: Call) -> str | None:
    """An extension, a custom operator or a bare wrapper tells only when it is called."""
    signature = _signature(function)
    if signature and not _is_open(signature):
        return None
    keyword = re.search(r"(?:unexpected|Unknown) keyword argument '(\w+)'", str(error))
    if keyword and keyword[1] in call.kwargs:
        return _lacks([keyword[1]])
    if re.search(r"incompatible function arguments|no keyword arg|expected at most \d+ argument", str(error), re.I):
        return f"its signature does not take these arguments{f' ({_listed(call.kwargs)})' * bool(call.kwargs)}"
    return None


def _lacks(keywords: Iterable[str]) -> str:
    return f"its signature has no {_listed(keywords)}"


def _listed(keywords: Iterable[str]) -> str:
    return ", ".join(f"{name}=" for name in keywords)


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    function = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        outer = inspect.signature(function, follow_wrapped=False)
        passes_all_on = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in outer.parameters.values())
        return inspect.signature(function) if passes_all_on else outer
    except (TypeError, ValueError):
        return None


def _is_open(signature: inspect.Signature) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
