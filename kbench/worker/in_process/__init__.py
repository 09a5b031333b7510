"""Checks one call on the caller's own tensors, with no worker: the work behind `assert_matches`."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..model import dtypes
from ..model.call import Call, Parts, Tensor, View
from ..model.detail import describe
from ..model.errors import UsageError
from ..model.implementation import Rules
from ..model.op import Op
from ..model.outcome import Cause
from ..model.stops import Skipped, WrongResult
from ..model.sweeps import Case, sweep
from ..model.values import Given
from . import sanitize
from .check.checker import Checker
from .check.configurations import Configurations
from .check.fixture import Fixture
from .check.gradients import NoGradient, describe_incoming
from .check.reference import NEEDS_JUDGE
from .dispatch import is_plain, span, tensors_in
from .interpreter.log import within_a_program
from .sanitize.rotation import Rotation

_RULES = Rules(repeats=16)


def fault_of(op: Op, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """In words. What the kernel or the reference raises is passed on."""
    tensors = tensors_in((args, kwargs))
    if not all(map(is_plain, tensors)):
        raise UsageError("assert_matches takes dense tensors on a CPU or a GPU, of no subclass")
    device = next((each.device for each in tensors if not each.is_cpu), torch.device("cpu"))
    if os.environ.get("TRITON_INTERPRET") == "1":
        sanitize.install()
    call = _described(Parts(args, kwargs), device)
    dtype = next((each.dtype for each in call.tensors if each.dtype in dtypes.FLOATS), "")
    case = replace(sweep("call", call=lambda: call).case({}), dtype=dtype)
    gpus = [device] * (device.type == "cuda")
    with (
        torch.inference_mode(False),
        torch.random.fork_rng(gpus),
        torch.cuda.device(gpus[0] if gpus else -1),
    ):
        faults = (_fault_in(op, each, kernel, device) for each in case.directions())
        return next(filter(None, faults), None)


def _fault_in(op: Op, case: Case, kernel: Callable[..., Any], device: torch.device) -> str | None:
    checker = Checker(Fixture(op, case, kernel, device, 0, _RULES))
    configurations = Configurations(checker, Rotation())
    try:
        with within_a_program():
            configurations.check()
    except WrongResult as wrong:
        findings = (*wrong.outcome.findings, *describe_incoming(checker.latest_case))
        outcome = replace(wrong.outcome, findings=findings, configuration=configurations.forced)
        return "in the backward, " * case.backward + describe(outcome)
    except NoGradient:  # as of an argmax
        return None
    except Skipped as skip:
        is_random = skip.outcome.cause is Cause.RANDOM_REFERENCE and not op.judge
        raise UsageError(NEEDS_JUDGE if is_random else f"the call cannot be judged: {skip}") from None
    return None


def _described(parts: Parts, device: torch.device) -> Call:
    """Each tensor is a view of a copy of the memory that it spans, so strides, alignment and overlap are kept."""
    tensors = {id(each): each for each in tensors_in(tuple(parts))}
    sharing: dict[object, list[torch.Tensor]] = {}
    for each in tensors.values():
        has_gradient = each.requires_grad and torch.is_grad_enabled()
        sharing.setdefault((each.untyped_storage()._cdata, each.dtype, has_gradient), []).append(each)
    views: dict[int, View] = {}
    for group in sharing.values():
        first, per_block = group[0], 256 // group[0].itemsize
        start = min(int(each.storage_offset()) for each in group) // per_block * per_block
        length = max(max(map(_end, group)) - start, 0)
        memory = first.new_empty(0).set_(first.untyped_storage(), start, (length,), (1,))
        base = Tensor(
            (length,),
            str(first.dtype),
            values=Given(partial(_always, memory)),
            on_cpu=first.device != device,
            requires_grad=first.requires_grad and torch.is_grad_enabled(),
        )
        views |= {id(each): View(base, partial(_like, each, start)) for each in group}
    args, kwargs, *_ = parts.replace_leaves(lambda each: views.get(id(each), each))
    return Call(*args, **kwargs)


def _end(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset()) + span(tensor) if tensor.numel() else 0


def _always(memory: torch.Tensor, seed: int, draw: int) -> torch.Tensor:
    """Other values might not be ones that the kernel is meant for."""
    return memory


def _like(original: torch.Tensor, start: int, memory: torch.Tensor) -> torch.Tensor:
    made = memory.as_strided(original.shape, original.stride(), original.storage_offset() - start)
    made = made.conj() if original.is_conj() else made
    return torch._neg_view(made) if original.is_neg() else made
