"""Builds `Model` and `ModelNew` for a case from one seed, and wraps each as a function. They share no parameters."""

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
from ...system.generators import seed_generators
from .files import Sizes, run_problem, run_solution
from .modes import OnDevice
from .weights import Weights, build_varied


class _ModelConfig(NamedTuple):
    """The sizes, dtype, mode, device and seed that a model is built for. Cases with equal ones share a model."""

    sizes: Sizes
    dtype: torch.dtype  # the run's precision
    varies_weights: bool
    in_eval_mode: bool
    device: torch.device
    seed: int

    @classmethod
    def of(cls, case: Case, device: torch.device, seed: int) -> "_ModelConfig":
        sizes = tuple((name, each) for name, each in case.point.items() if name != "dtype")
        varies_weights = bool(case.sweep.stress) and device.type != "meta"
        return cls(sizes, dtypes.to_torch(case.dtype or "fp32"), varies_weights, case.in_eval_mode, device, seed)


class _Outline(NamedTuple):
    """What building a solution needs to know of `Model`."""

    weights: Weights
    attributes: set[str]  # the names of its tensors that are neither parameters nor buffers


def make_reference(problem: Path, case: Case, device: torch.device, seed: int) -> Callable[..., Any]:
    """Returns the problem's `Model` for a case, as a function of its inputs."""
    model = _reference_model(problem, _ModelConfig.of(case, device, seed))
    return _as_function(model, set(_tensor_attributes(model)))


def load_solution(problem: Path, solution: Path) -> PerCase:
    """Returns a solution's `ModelNew`, to be built for each case. Its file is run now, outside any case's timeout."""
    run_solution(problem, solution, ())

    def make(build: Callable[..., Any], case: Case, device: torch.device, seed: int) -> Any:
        return build(problem, solution, _ModelConfig.of(case, device, seed))

    return PerCase(partial(make, lru_cache(maxsize=1)(_solution_function)), partial(make, _solution_function))


@lru_cache(maxsize=1)
def _reference_model(problem: Path, config: _ModelConfig) -> Module:
    build = partial(_build, run_problem(problem, config.sizes).Model, problem, config)
    model = build_varied(build, config.seed) if config.varies_weights else build()
    _prepare(model, set(_tensor_attributes(model)), config)
    for each in model.modules():
        if isinstance(each, RNNBase):  # it would refuse the float64 inputs that the tolerance is derived from
            vars(each)["check_input"] = lambda *_: None
    return model


def _solution_function(problem: Path, solution: Path, config: _ModelConfig) -> Callable[..., Any]:
    build = partial(_build, run_solution(problem, solution, config.sizes).ModelNew, problem, config)
    model = build_varied(build, config.seed, _outline(problem, config).weights) if config.varies_weights else build()
    attributes = _outline(problem, config).attributes if _tensor_attributes(model) else set()
    _prepare(model, attributes, config)
    return _as_function(model, attributes)


@lru_cache(maxsize=1)
def _outline(problem: Path, config: _ModelConfig) -> _Outline:
    """Builds `Model` to learn its structure. It is not moved to the device, run or kept."""
    model = _build(run_problem(problem, config.sizes).Model, problem, config)
    return _Outline(Weights.of(model), set(_tensor_attributes(model)))


def _build(kind: Callable[..., Any], problem: Path, config: _ModelConfig) -> Module:
    """Builds a seeded model on the CPU, as KernelBench does. A GPU would draw other weights from the same seed."""
    with torch.no_grad(), nullcontext() if config.device.type == "cuda" else OnDevice("cpu"):
        seed_generators(config.seed)
        given = run_problem(problem, config.sizes).get_init_inputs()
        arguments = [_moved(each, config) if torch.is_tensor(each) else each for each in given]
        seed_generators(config.seed)
        model = kind(*arguments)
    if not isinstance(model, Module):
        raise TypeError(f"{kind.__name__} must be a torch.nn.Module")
    return model


def _prepare(model: Module, attributes: set[str], config: _ModelConfig) -> None:
    """Moves a model and the named tensor attributes to the run's device and dtype, and sets eval mode if asked."""
    model.to(config.device, config.dtype)
    for name, each in _tensor_attributes(model).items():
        if name in attributes:
            setattr(*_owner_and_attribute(model, name), _moved(each, config))
    if config.in_eval_mode:
        model.eval()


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
