"""Turns a KernelBench problem into an `Op`. Its inputs are described from meta tensors, so none is allocated."""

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
from ...system.generators import seed_generators
from ..problems import DrawnTogether, problem_sweep
from .files import Sizes, run_problem, sizes_in
from .models import make_reference
from .modes import OnDevice, Signed


@cache
def make_op(path: Path) -> Op:
    """Returns a problem's `Op`, with the cases `own` and `signed`. Dtypes other than its own are in the full suite."""
    reference = PerCase(partial(make_reference, path))
    try:
        problem = run_problem(path, ())
    except Skipped:  # a package is missing; the reference raises this again, which gives one row that says so
        return Op(reference, sweeps=[problem_sweep("own", Call, {}, "smoke")])
    try:
        own = _own_dtype(_meta_inputs(path, ()))
    except Exception as error:
        raise cannot_load(f"the inputs of {path}", error) from None
    line = getattr(getattr(problem.get_inputs, "__code__", None), "co_firstlineno", 1)
    sweeps = []
    for suite, choices in (("smoke", [own]), ("full", [each for each in dtypes.FLOATS if each != own])):
        for name, stress in (("own", None), ("signed", Stress("signed"))):
            sweep = problem_sweep(
                name,
                partial(_call, path, bool(stress)),
                {"dtype": choices},
                suite,
                defaults=sizes_in(problem),
                stress=stress,
                casts=suite == "full",
                declared_at=(str(path.absolute()), line),
            )
            sweeps.append(sweep)
    return Op(reference, sweeps=sweeps)


def _call(path: Path, is_signed: bool, /, dtype: str, **replaced: Any) -> Call:
    """Describes the arguments that `get_inputs` returns, cast to `dtype` and with the sizes in `replaced`."""
    sizes = tuple(replaced.items())
    meta_inputs, get_inputs = _meta_inputs(path, sizes), run_problem(path, sizes).get_inputs
    uncast = _uncast_positions(path, sizes)
    drawn = DrawnTogether(lambda device: dict(enumerate(_tensors(_draw_inputs(get_inputs, device, is_signed)))))
    specs = {}
    for position, each in enumerate(_tensors(meta_inputs)):
        shape, kind = tuple(each.shape), str(each.dtype) if position in uncast else dtype
        specs[id(each)] = Tensor(shape, kind, layout_with(shape, each.stride()) or "contiguous", drawn.values(position))
    return Call(*nested.replace_leaves(meta_inputs, lambda each: specs.get(id(each), each)))


@cache
def _uncast_positions(path: Path, sizes: Sizes) -> list[int]:
    """Returns the positions of the input tensors that keep their dtype.

    KernelBench casts every input tensor to the run's precision, masks too, and solutions count on that. It also
    casts indices and class labels, and then fails. So an input is cast only if the model runs with it, which is
    tried on meta tensors.
    """
    meta_inputs = _meta_inputs(path, sizes)
    tensors, own = _tensors(meta_inputs), dtypes.to_torch(_own_dtype(meta_inputs))

    def runs_with(cast: torch.Tensor) -> bool:
        problem = run_problem(path, sizes)
        inputs = nested.replace_leaves(meta_inputs, lambda each: each.to(own) if each is cast else each)
        try:
            with torch.no_grad(), torch.device("meta"), OnDevice("meta"):
                problem.Model(*problem.get_init_inputs())(*inputs)
        except Exception:
            return False
        return True

    def is_cast(tensor: torch.Tensor) -> bool:
        if _is_microscaling(tensor):
            return False
        is_argument = any(each is tensor for each in meta_inputs)  # one inside a list is passed as it is
        return tensor.is_floating_point() or (is_argument and not tensor.is_complex() and runs_with(tensor))

    return [position for position, each in enumerate(tensors) if not is_cast(each)]


@cache
def _meta_inputs(path: Path, sizes: Sizes) -> list[Any]:
    """Returns the result of a problem's `get_inputs`, with meta tensors in place of real ones."""
    get_inputs = run_problem(path, sizes).get_inputs
    seed_generators(0)
    try:
        return _draw_inputs(get_inputs, "meta")
    except (RuntimeError, TypeError):  # it reads what it has drawn
        seed_generators(0)
        real = _draw_inputs(get_inputs, "cpu")
    blank = {id(each): torch.empty_like(each, device="meta") for each in _tensors(real)}
    return list(nested.replace_leaves(real, lambda each: blank.get(id(each), each)))


def _draw_inputs(get_inputs: Callable[[], Any], device: Any, is_signed: bool = False) -> list[Any]:
    """Calls `get_inputs` with every tensor made on `device`, and with `randn` for `rand` if `is_signed`."""
    with torch.no_grad(), torch.device(device), OnDevice(device), Signed() if is_signed else nullcontext():
        given = get_inputs()
    if not isinstance(given, list | tuple):
        raise ValueError(f"get_inputs must return a list, not {type(given).__name__}")
    return list(given)


def _tensors(inputs: list[Any]) -> list[torch.Tensor]:
    """Returns the distinct tensors in a nested list of inputs."""
    return list({id(each): each for each in nested.leaves(inputs) if isinstance(each, torch.Tensor)}.values())


def _own_dtype(inputs: list[Any]) -> str:
    """Returns the dtype of the first float input, or fp32 if there is none."""
    floats = (each.dtype for each in _tensors(inputs) if each.is_floating_point() and not _is_microscaling(each))
    return dtypes.parse(next(floats, "fp32"))


def _is_microscaling(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds packed fp4 or e8m0 scales, which no other dtype can stand in for."""
    return tensor.dtype in map(dtypes.to_torch, dtypes.MICROSCALING)
