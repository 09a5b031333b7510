"""Turns a case into real arguments. They depend on the seed and the case's id, and on nothing else."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .. import dtypes
from ..spec import Call, Case, Tensor, View
from .values import DRAWS


class Inputs:
    """A call's arguments, and the flat buffers, padding included, that its tensors are views of."""

    def __init__(self, call: Call, buffers: Mapping[Tensor, torch.Tensor]) -> None:
        self._call, self._buffers = call, buffers
        made: dict[Tensor | View, torch.Tensor] = {spec: _place(spec, each) for spec, each in buffers.items()}

        def realise(argument: Any) -> Any:
            if isinstance(argument, View) and argument not in made:
                made[argument] = argument.take(made[argument.base])
            return made[argument] if isinstance(argument, Tensor | View) else argument

        self.args = tuple(map(realise, call.args))
        self.kwargs = {name: realise(argument) for name, argument in call.kwargs.items()}

    def apply(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.kwargs)

    def copy(self) -> "Inputs":
        return Inputs(self._call, {spec: buffer.clone() for spec, buffer in self._buffers.items()})

    def tensors(self) -> dict[str, torch.Tensor]:
        """The tensor arguments, by the names that a message would call them."""
        return {name: each for name, each in _named(self.args, self.kwargs) if isinstance(each, torch.Tensor)}

    def buffers(self) -> dict[str, torch.Tensor]:
        """All the memory behind the arguments, each part under the name of the first that lies in it."""
        whole = {buffer.untyped_storage().data_ptr(): buffer for buffer in self._buffers.values()}
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for name, tensor in self.tensors().items():
            address = tensor.untyped_storage().data_ptr()
            found.setdefault(address, (name, whole.get(address, tensor)))
        return dict(found.values())


def make_inputs(case: Case, device: torch.device, seed: int) -> Inputs:
    buffers = {}
    for position, spec in enumerate(case.call.tensors):
        digest = hashlib.sha256(f"{seed}/{case.id}/{position}".encode()).digest()
        generator = torch.Generator("cpu" if spec.on_cpu else device)
        generator.manual_seed(int.from_bytes(digest[:8], "little") >> 1)
        dtype = dtypes.to_torch(spec.dtype)
        draw = DRAWS[spec.values if isinstance(spec.values, str) else "normal"]
        buffers[spec] = draw(spec.placement.buffer_elements, dtype, generator)
        if not isinstance(spec.values, str):
            _place(spec, buffers[spec]).copy_(torch.tensor(spec.values, dtype=dtype).reshape(spec.shape))
        if spec.arrange:
            tensor = _place(spec, buffers[spec])
            tensor.copy_(spec.arrange(tensor))
    return Inputs(case.call, buffers)


def _place(spec: Tensor, buffer: torch.Tensor) -> torch.Tensor:
    return buffer.as_strided(spec.shape, spec.placement.strides, spec.placement.offset)


def _named(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [*((f"argument {position}", each) for position, each in enumerate(args, 1)), *kwargs.items()]
