"""Describes the arguments of one workload, and reads or draws those that are not plain random tensors."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import torch

from ...model import dtypes
from ...model.call import Call, Tensor
from ...model.layouts import Shape, format_shape
from ...model.outcome import Cause, Stage
from ...model.stops import Skipped
from ...model.values import Drawn
from ...system.generators import seed_generators
from ..problems import DrawnTogether
from .building import import_reference
from .definitions import Definition, Operand
from .distributions import random_input
from .workloads import CUSTOM, Blob, Scalar, Workload


def make_call(definition: Definition, workload: Workload, /, **axes: Any) -> Call:
    """Describes a workload's arguments."""
    scalars = {name: axes.get(name, each.value) for name, each in workload.inputs.items() if isinstance(each, Scalar)}
    sizes = definition.sizes(axes)
    make_custom = partial(_make_custom_inputs, definition, workload, sizes | scalars)
    custom, custom_scalars = DrawnTogether(make_custom), _CustomScalars(make_custom, definition)
    arguments: list[Any] = []
    for name, operand in definition.inputs.items():
        source, shape = workload.inputs[name], operand.sized(sizes)
        if isinstance(source, Scalar):
            arguments.append(scalars[name])
        elif isinstance(source, Blob):
            arguments.append(Tensor(shape, operand.dtype, values=Drawn(partial(_read_blob, source))))
        elif operand.shape is None:
            arguments.append(custom_scalars.argument(name) if source == CUSTOM else _fixed_scalar(operand))
        elif source == CUSTOM:
            arguments.append(Tensor(shape, operand.dtype, values=custom.values(name)))
        else:
            arguments.append(random_input(name, operand, shape, definition.op_type, workload.is_sol_execbench))
    return Call(*arguments)


def require_blobs(definition: Definition, workload: Workload, axes: Mapping[str, Any]) -> None:
    """Raises Skipped unless each safetensors input of a workload can be read and has the shape that its axes give."""
    sizes = definition.sizes(axes)
    for name, source in workload.inputs.items():
        wanted = definition.inputs[name].sized(sizes)
        if isinstance(source, Blob) and (shape := _blob_shape(source)) != wanted:
            shapes = f"{format_shape(shape)}, and the axes ask for {format_shape(wanted)}"
            raise Skipped(Cause.MISSING_FILE, f"{source.key} in {source.path} has the shape {shapes}")


def _blob_shape(blob: Blob) -> Shape:
    """Returns the shape of a tensor in a safetensors file. Raises Skipped if it cannot be read."""
    if not (file := blob.find()):
        raise Skipped(Cause.MISSING_FILE, f"there is no file {blob.path}")
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError:
        needs = "needs safetensors, which is in kbench's extra `traces`: pip install safetensors"
        raise Skipped(Cause.UNSUPPORTED, f"{blob.path} {needs}", stage=Stage.INPUTS) from None
    try:
        with safe_open(file, "pt") as opened:
            stored = opened.get_slice(blob.key)
            shape, is_fp4 = tuple(stored.get_shape()), stored.get_dtype() == "F4"
    except (SafetensorError, OSError) as error:
        raise Skipped(Cause.MISSING_FILE, f"cannot read {blob.key} from {blob.path}: {error}") from None
    return (*shape[:-1], shape[-1] // 2) if is_fp4 else shape  # the file counts values, and torch counts bytes


def _read_blob(blob: Blob, *_: object) -> Any:
    from safetensors import safe_open

    with safe_open(str(blob.find()), "pt") as opened:
        return opened.get_tensor(blob.key)


def _make_custom_inputs(
    definition: Definition, workload: Workload, given: Mapping[str, Any], device: Any
) -> dict[str, Any]:
    """Calls a definition's own input function, checks the shapes, and returns the custom inputs by name."""
    made = getattr(import_reference(definition.reference), definition.input_function)(dict(given), device)
    wanted = [name for name, source in workload.inputs.items() if source == CUSTOM]
    for name in wanted:
        operand = definition.inputs[name]
        if name not in made:
            raise ValueError(f"{definition.input_function} does not return {name}")
        if operand.shape is not None and tuple(made[name].shape) != operand.sized(given):
            shapes = f"{format_shape(tuple(made[name].shape))}, not {format_shape(operand.sized(given))}"
            raise ValueError(f"{definition.input_function} gives {name} the shape {shapes}")
    return {name: made[name] for name in wanted}


class _CustomScalars:
    """The scalars that a definition's own input function gives. They are drawn with seed 0, and fixed for the case."""

    def __init__(self, make_custom: Callable[[torch.device], dict[str, Any]], definition: Definition) -> None:
        self._make_custom, self._definition = make_custom, definition
        self._drawn: dict[str, Any] = {}

    def argument(self, name: str) -> Any:
        """Returns a scalar's value, or a view that finds it when the case runs if it depends on the tensors.

        An example is the global scale of an NVFP4 weight. To list the cases would otherwise quantise every workload's.
        """
        if isinstance(value := self._without_tensors.get(name), int | float):
            return value
        return Tensor((), "uint8").view(lambda placed: self._with_tensors(placed.device)[name])

    @cached_property
    def _without_tensors(self) -> dict[str, Any]:
        try:
            return self._draw(torch.device("meta"))
        except (RuntimeError, TypeError):  # it reads what it has drawn
            return {}

    def _with_tensors(self, device: torch.device) -> dict[str, Any]:
        if not self._drawn:
            made = self._draw(torch.device("cpu") if device.type == "meta" else device)
            self._drawn = {name: each.item() if torch.is_tensor(each) else each for name, each in made.items()}
        return self._drawn

    def _draw(self, device: torch.device) -> dict[str, Any]:
        seed_generators(0)
        return {name: x for name, x in self._make_custom(device).items() if self._definition.inputs[name].shape is None}


def _fixed_scalar(operand: Operand) -> float:
    """Returns a fixed value for a scalar input that its workload marks as random."""
    if operand.dtype == "bool":
        return True
    return 0.5 if dtypes.has_fractions(operand.dtype) else 1
