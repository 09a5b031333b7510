"""Builds `Model` and `ModelNew` for a case, from one seed. Each keeps its own parameters, in whatever form it likes."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import Module, RNNBase

from ...model import dtypes
from ...model.op import PerCase
from ...model.sweeps import Case
from ..problems import seed_everything
from .devices import OnDevice
from .files import Sizes, run_problem, run_solution


class _Setting(NamedTuple):
    """All that a model depends on."""

    sizes: Sizes
    dtype: torch.dtype  # the run's precision
    is_signed: bool
    device: torch.device
    seed: int

    @classmethod
    def of(cls, case: Case, device: torch.device, seed: int) -> "_Setting":
        sizes = tuple((name, each) for name, each in case.point.items() if name != "dtype")
        return cls(sizes, dtypes.to_torch(case.dtype or "fp32"), bool(case.sweep.stress), device, seed)


def reference_of(problem: Path, case: Case, device: torch.device, seed: int) -> Callable[..., Any]:
    model = _reference_model(problem, _Setting.of(case, device, seed))
    return _as_function(model, set(_loose_tensors(model)))


def solution_of(problem: Path, solution: Path) -> PerCase:
    """Returns a solution's kernel. Its file is run at once, so that a build counts against no case."""
    run_solution(problem, solution, ())
    return PerCase(lambda *for_what: _solution(problem, solution, _Setting.of(*for_what)))


@lru_cache(maxsize=1)
def _reference_model(problem: Path, setting: _Setting) -> Module:
    model = _build(run_problem(problem, setting.sizes).Model, problem, setting)
    _move_loose_tensors(model, set(_loose_tensors(model)), setting)
    for each in model.modules():
        if isinstance(each, RNNBase):  # it would refuse the float64 that an allowance is measured in
            vars(each)["check_input"] = lambda *_: None
    return model


@lru_cache(maxsize=1)
def _solution(problem: Path, solution: Path, setting: _Setting) -> Callable[..., Any]:
    reference = _reference_model(problem, setting)
    model = _build(run_solution(problem, solution, setting.sizes).ModelNew, problem, setting)
    _move_loose_tensors(model, loose := set(_loose_tensors(reference)), setting)
    if setting.is_signed and setting.device.type != "meta":
        _vary_ones_and_zeros(reference, model, setting.seed)
    return _as_function(model, loose)


def _build(kind: Callable[..., Any], problem: Path, setting: _Setting) -> Module:
    """Builds a seeded model on the CPU, as KernelBench does, and moves it to the run's device and dtype.

    A GPU would draw other weights from the same seed.
    """
    with torch.no_grad(), nullcontext() if setting.device.type == "cuda" else OnDevice("cpu"):
        seed_everything(setting.seed)
        given = run_problem(problem, setting.sizes).get_init_inputs()
        arguments = [_placed(each, setting) if torch.is_tensor(each) else each for each in given]
        seed_everything(setting.seed)
        model = kind(*arguments)
    if not isinstance(model, Module):
        raise TypeError(f"{kind.__name__} must be a torch.nn.Module")
    return model.to(setting.device, setting.dtype)


def _placed(tensor: torch.Tensor, setting: _Setting) -> torch.Tensor:
    return tensor.to(setting.device, setting.dtype if tensor.is_floating_point() else None)


def _as_function(model: Module, kept: set[str]) -> Callable[..., Any]:
    """The loose tensors named in `kept` are put back after each call, so that none depends on the one before."""
    held = [(*_place(model, name), each) for name, each in _loose_tensors(model).items() if name in kept]
    return partial(_forward, model, held)


def _forward(model: Module, held: list[tuple[Module, str, torch.Tensor]], *args: Any) -> Any:
    try:
        with torch.no_grad():
            return model(*args)
    finally:
        for owner, name, each in held:
            setattr(owner, name, each)


def _loose_tensors(model: Module) -> dict[str, torch.Tensor]:
    """Attributes that are neither parameters nor buffers, such as the hidden state of a recurrence."""
    named = ((f"{path}.{name}", each) for path, part in model.named_modules() for name, each in vars(part).items())
    return {name: each for name, each in named if isinstance(each, torch.Tensor)}


def _place(model: Module, name: str) -> tuple[Module, str]:
    path, _, attribute = name.rpartition(".")
    return model.get_submodule(path), attribute


def _move_loose_tensors(model: Module, names: set[str], setting: _Setting) -> None:
    for name, each in _loose_tensors(model).items():
        if name in names:
            setattr(*_place(model, name), _placed(each, setting))


def _vary_ones_and_zeros(reference: Module, solution: Module, seed: int) -> None:
    """A norm's weight and bias start as those, which hides a kernel that ignores them.

    Nothing is changed unless the solution has the same such parameters, and no more tensors of any kind: another
    might have been derived from them. Equal parameters get equal values, so that it does not matter which is which.
    """

    def size(model: Module) -> int:
        return len([*model.parameters(), *model.buffers(), *_loose_tensors(model)])

    theirs, own = _ones_and_zeros(reference), _ones_and_zeros(solution)
    if Counter(theirs.values()) != Counter(own.values()) or size(solution) > size(reference):
        return
    for parameter, (value, length) in (theirs | own).items():
        noise = torch.rand(length, device="cpu", generator=torch.Generator("cpu").manual_seed(2 * seed + value))
        parameter.data.copy_(noise.add_(value - 0.5).view(parameter.shape))


def _ones_and_zeros(model: Module) -> dict[torch.Tensor, tuple[int, int]]:
    """The value and the length of each."""
    floats = (each for each in model.parameters() if each.is_floating_point() and each.numel())
    return {each: (value, each.numel()) for each in floats for value in (0, 1) if (each == value).all()}
