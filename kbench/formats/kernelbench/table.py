"""A KernelBench problem as an `Op`, with its inputs described and none of them made."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from ...loading.tracebacks import cannot_load
from ...model import dtypes, nested
from ...model.call import Call, Tensor
from ...model.layouts import layout_with
from ...model.op import Op, PerCase
from ...model.stops import Skipped
from ...model.sweeps import Stress
from ..problems import DrawnTogether, problem_sweep, seed_everything
from .devices import OnDevice, Signed
from .files import Sizes, run_problem, sizes_in
from .models import reference_of


@cache
def make_op(path: Path) -> Op:
    reference = PerCase(partial(reference_of, path))
    try:
        problem = run_problem(path, ())
    except Skipped:  # and so is its reference, when its one case comes
        return Op(reference, sweeps=[problem_sweep("own", Call, {}, "smoke")])
    try:
        own = _own_dtype(_outline(path, ()))
    except Exception as error:
        raise cannot_load(f"the inputs of {path}", error) from None
    place = str(path.absolute()), getattr(getattr(problem.get_inputs, "__code__", None), "co_firstlineno", 1)
    sweeps = []
    for suite, choices in (("smoke", [own]), ("full", [each for each in dtypes.FLOATS if each != own])):
        for name, stress in (("own", None), ("signed", Stress("signed"))):
            call, sizes = partial(_call, path, bool(stress)), sizes_in(problem)
            others = {"defaults": sizes, "stress": stress, "casts": suite == "full", "declared_at": place}
            sweeps.append(problem_sweep(name, call, {"dtype": choices}, suite, **others))
    return Op(reference, sweeps=sweeps)


def _call(path: Path, is_signed: bool, /, dtype: str, **replaced: Any) -> Call:
    sizes = tuple(replaced.items())
    outline, get_inputs = _outline(path, sizes), run_problem(path, sizes).get_inputs
    uncast = _needed_as_drawn(path, sizes)
    drawn = DrawnTogether(lambda device: dict(enumerate(_tensors(_inputs(get_inputs, device, is_signed)))))
    specs = {}
    for place, each in enumerate(_tensors(outline)):
        shape, kind = tuple(each.shape), str(each.dtype) if place in uncast else dtype
        specs[id(each)] = Tensor(shape, kind, layout_with(shape, each.stride()) or "contiguous", drawn.values(place))
    return Call(*nested.replace_leaves(outline, lambda each: specs.get(id(each), each)))


@cache
def _needed_as_drawn(path: Path, sizes: Sizes) -> list[int]:
    """Returns the places of the inputs that keep their dtype.

    KernelBench casts every input tensor to the run's precision, masks too, and solutions count on that. It also
    casts indices and class labels, and then fails. So an input is cast only if the model runs with it, which is
    tried on meta tensors.
    """
    outline = _outline(path, sizes)
    tensors, own = _tensors(outline), dtypes.to_torch(_own_dtype(outline))

    def runs_with(cast: torch.Tensor) -> bool:
        problem = run_problem(path, sizes)
        inputs = nested.replace_leaves(outline, lambda each: each.to(own) if each is cast else each)
        try:
            with torch.no_grad(), torch.device("meta"), OnDevice("meta"):
                problem.Model(*problem.get_init_inputs())(*inputs)
        except Exception:
            return False
        return True

    def is_cast(tensor: torch.Tensor) -> bool:
        is_argument = any(each is tensor for each in outline)  # one inside a list is passed as it is
        return tensor.is_floating_point() or (is_argument and not tensor.is_complex() and runs_with(tensor))

    return [place for place, each in enumerate(tensors) if not is_cast(each)]


@cache
def _outline(path: Path, sizes: Sizes) -> list[Any]:
    """The inputs, as tensors without storage."""
    get_inputs = run_problem(path, sizes).get_inputs
    seed_everything(0)
    try:
        return _inputs(get_inputs, "meta")
    except (RuntimeError, TypeError):  # it reads what it has drawn
        seed_everything(0)
        real = _inputs(get_inputs, "cpu")
    blank = {id(each): torch.empty_like(each, device="meta") for each in _tensors(real)}
    return list(nested.replace_leaves(real, lambda each: blank.get(id(each), each)))


def _inputs(get_inputs: Callable[[], Any], device: Any, is_signed: bool = False) -> list[Any]:
    with torch.no_grad(), torch.device(device), OnDevice(device), Signed() if is_signed else nullcontext():
        given = get_inputs()
    if not isinstance(given, list | tuple):
        raise ValueError(f"get_inputs must return a list, not {type(given).__name__}")
    return list(given)


def _tensors(inputs: list[Any]) -> list[torch.Tensor]:
    """One that is passed twice counts once."""
    return list({id(each): each for each in nested.leaves(inputs) if isinstance(each, torch.Tensor)}.values())


def _own_dtype(inputs: list[Any]) -> str:
    return dtypes.parse(next((each.dtype for each in _tensors(inputs) if each.is_floating_point()), "fp32"))
