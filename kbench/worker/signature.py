"""Whether a user's function takes a case's arguments."""

import dis
import inspect
import re
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch

from ..model.call import Call
from ..model.outcome import Cause, Outcome
from ..model.stops import Skipped
from ..model.text import one_line
from ..sources import tracebacks


def require_fit(function: Callable[..., Any], call: Call) -> None:
    """Skips the case if the function's signature says that it does not."""
    if (signature := _signature(function)) is None:
        return
    try:
        signature.bind(*call.args, **call.kwargs)
    except TypeError as error:
        lacking = [name for name in call.kwargs if name not in signature.parameters and not _is_open(signature)]
        positional = f"its signature does not fit {len(call.args)} positional arguments ({error})"
        raise Skipped(Cause.SIGNATURE_MISMATCH, _lacks(lacking) if lacking else positional) from None


def declined(error: BaseException, function: Callable[..., Any], call: Call) -> Outcome | None:
    """A skip, if what it raised says that the call is not for it."""
    if isinstance(error, NotImplementedError):
        return Outcome(Cause.NOT_IMPLEMENTED, one_line(tracebacks.message(error), 400))
    reason = _mismatch_in(error, function, call)
    return Outcome(Cause.SIGNATURE_MISMATCH, reason) if reason else None


def _mismatch_in(error: BaseException, function: Callable[..., Any], call: Call) -> str | None:
    """An extension, a custom operator or a bare wrapper tells only when it is called."""
    signature = _signature(function)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]  # the first one caught it
    if (signature and not _is_open(signature)) or not all(map(_only_passes_on, frames)):
        return None
    keyword = re.search(r"(?:unexpected|Unknown) keyword argument '(\w+)'", str(error))
    if keyword and keyword[1] in call.kwargs:
        return _lacks([keyword[1]])
    if re.search(r"incompatible function arguments|no keyword arg|expected at most \d+ argument", str(error), re.I):
        return f"its signature does not take these arguments{f' ({_listed(call.kwargs)})' * bool(call.kwargs)}"
    return None


def _only_passes_on(frame: FrameType) -> bool:
    """Any other code chose the arguments or the callee, so a mismatch below it is the kernel's own fault."""
    code = frame.f_code
    if frame.f_globals.get("__name__", "").startswith(("kbench.worker.", "torch.")):
        return True
    steps = [each.opname for each in dis.get_instructions(code)]
    calls = [each for each in steps if each.startswith("CALL") and "INTRINSIC" not in each]
    has_no_names = not (code.co_argcount or code.co_kwonlyargcount)
    return has_no_names and len(calls) == 1 and not any("JUMP" in each for each in steps)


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
