"""Builds `Model` and `ModelNew` for a case from one seed, and wraps each as a function. They share no parameters."""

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
from .files import Sizes, run_problem, run_solution
from .modes import OnDevice


class _ModelConfig(NamedTuple):
    """The sizes, dtype, device and seed that a model is built for. Cases with equal ones share a model."""

    sizes: Sizes
    dtype: torch.dtype  # the run's precision
    is_signed: bool
    device: torch.device
    seed: int

    @classmethod
    def of(cls, case: Case, device: torch.device, seed: int) -> "_ModelConfig":
        sizes = tuple((name, each) for name, each in case.point.items() if name != "dtype")
        return cls(sizes, dtypes.to_torch(case.dtype or "fp32"), bool(case.sweep.stress), device, seed)


def make_reference(problem: Path, case: Case, device: torch.device, seed: int) -> Callable[..., Any]:
    """Returns the problem's `Model` for a case, as a function of its inputs."""
    model = _reference_model(problem, _ModelConfig.of(case, device, seed))
    return _as_function(model, set(_tensor_attributes(model)))


def load_solution(problem: Path, solution: Path) -> PerCase:
    """Returns a solution's `ModelNew`, to be built for each case. Its file is run now, outside any case's timeout."""
    run_solution(problem, solution, ())
    return PerCase(
        lambda case, device, seed: _solution_function(problem, solution, _ModelConfig.of(case, device, seed))
    )


@lru_cache(maxsize=1)
def _reference_model(problem: Path, config: _ModelConfig) -> Module:
    model = _build(run_problem(problem, config.sizes).Model, problem, config)
    _move_tensor_attributes(model, set(_tensor_attributes(model)), config)
    for each in model.modules():
        if isinstance(each, RNNBase):  # it would refuse the float64 inputs that the tolerance is derived from
            vars(each)["check_input"] = lambda *_: None
    return model


@lru_cache(maxsize=1)
def _solution_function(problem: Path, solution: Path, config: _ModelConfig) -> Callable[..., Any]:
    reference = _reference_model(problem, config)
    model = _build(run_solution(problem, solution, config.sizes).ModelNew, problem, config)
    attributes = set(_tensor_attributes(reference))
    _move_tensor_attributes(model, attributes, config)
    if config.is_signed and config.device.type != "meta":
        _randomise_ones_and_zeros(reference, model, config.seed)
    return _as_function(model, attributes)


def _build(kind: Callable[..., Any], problem: Path, config: _ModelConfig) -> Module:
    """Builds a seeded model on the CPU, as KernelBench does, and moves it to the run's device and dtype.

    A GPU would draw other weights from the same seed.
    """
    with torch.no_grad(), nullcontext() if config.device.type == "cuda" else OnDevice("cpu"):
        seed_everything(config.seed)
        given = run_problem(problem, config.sizes).get_init_inputs()
        arguments = [_moved(each, config) if torch.is_tensor(each) else each for each in given]
        seed_everything(config.seed)
        model = kind(*arguments)
    if not isinstance(model, Module):
        raise TypeError(f"{kind.__name__} must be a torch.nn.Module")
    return model.to(config.device, config.dtype)


def _moved(tensor: torch.Tensor, config: _ModelConfig) -> torch.Tensor:
    """Returns a tensor on the model's device, and in the model's dtype if it holds floats."""
    return tensor.to(config.device, config.dtype if tensor.is_floating_point() else None)


def _as_function(model: Module, restored: set[str]) -> Callable[..., Any]:
    """Wraps a model as a function that runs without gradients, and whose calls do not depend on earlier ones.

    The tensor attributes that `restored` names, such as a hidden state, are put back after each call.
    """
    held = [
        (*_owner_and_attribute(model, name), each)
        for name, each in _tensor_attributes(model).items()
        if name in restored
    ]
    return partial(_forward, model, held)


def _forward(model: Module, held: list[tuple[Module, str, torch.Tensor]], *args: Any) -> Any:
    try:
        with torch.no_grad():
            return model(*args)
    finally:
        for owner, name, each in held:
            setattr(owner, name, each)


def _tensor_attributes(model: Module) -> dict[str, torch.Tensor]:
    """Returns a model's tensors that are neither parameters nor buffers, such as an RNN's hidden state, by name."""
    named = ((f"{path}.{name}", each) for path, part in model.named_modules() for name, each in vars(part).items())
    return {name: each for name, each in named if isinstance(each, torch.Tensor)}


def _owner_and_attribute(model: Module, name: str) -> tuple[Module, str]:
    """Splits a dotted name into the submodule that holds the attribute, and the attribute's own name."""
    path, _, attribute = name.rpartition(".")
    return model.get_submodule(path), attribute


def _move_tensor_attributes(model: Module, names: set[str], config: _ModelConfig) -> None:
    for name, each in _tensor_attributes(model).items():
        if name in names:
            setattr(*_owner_and_attribute(model, name), _moved(each, config))


def _randomise_ones_and_zeros(reference: Module, solution: Module, seed: int) -> None:
    """Gives the parameters that are all ones or all zeros the same random values in both models.

    A norm's weight and bias start that way, which would hide a kernel that ignores them.

    Nothing is changed unless the solution has the same such parameters, and no more tensors than the reference, since
    an extra one might be derived from them. Equal parameters get equal values, so they need not be paired by name.
    """

    def count_tensors(model: Module) -> int:
        return len([*model.parameters(), *model.buffers(), *_tensor_attributes(model)])

    theirs, own = _ones_and_zeros(reference), _ones_and_zeros(solution)
    if Counter(theirs.values()) != Counter(own.values()) or count_tensors(solution) > count_tensors(reference):
        return
    for parameter, (value, length) in (theirs | own).items():
        noise = torch.rand(length, device="cpu", generator=torch.Generator("cpu").manual_seed(2 * seed + value))
        parameter.data.copy_(noise.add_(value - 0.5).view(parameter.shape))


def _ones_and_zeros(model: Module) -> dict[torch.Tensor, tuple[int, int]]:
    """Maps each float parameter that is all ones or all zeros to that value and its number of elements."""
    floats = (each for each in model.parameters() if each.is_floating_point() and each.numel())
    return {each: (value, each.numel()) for each in floats for value in (0, 1) if (each == value).all()}
