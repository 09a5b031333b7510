"""Turns a case into real arguments. They depend on the seed, the case's id and the draw, and on nothing else."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch

from ...model import dtypes, nested
from ...model.call import Call, Given, Tensor, View
from ...model.sweeps import Case
from .values import draw_values

# A CPU is slow to draw, so after the first draw a large tensor repeats. A prime lines up with no row or block.
_PERIOD = 131_071


class Arguments:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        named = {**{f"argument {position}": each for position, each in enumerate(args, 1)}, **kwargs}
        found = (leaf for name, each in named.items() for leaf in nested.named_leaves(each, name))
        self._tensors = {name: each for name, each in found if isinstance(each, torch.Tensor)}

    def apply(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.kwargs)

    def tensors(self) -> dict[str, torch.Tensor]:
        """The tensor arguments, by the names that a message would call them."""
        return self._tensors

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Arguments":
        """A tensor that is passed twice is changed once."""
        once = cache(change)
        both = (self.args, self.kwargs)
        return Arguments(*nested.replace_leaves(both, lambda x: once(x) if isinstance(x, torch.Tensor) else x))


class Inputs(Arguments):
    """A call's arguments, and the flat buffers, padding included, that its tensors are views of."""

    def __init__(self, call: Call, buffers: Mapping[Tensor, torch.Tensor]) -> None:
        self.call, self.buffers = call, buffers
        self._placed = {spec: place(spec, each) for spec, each in buffers.items()}
        self._realise()

    def _realise(self) -> None:
        self._views: dict[View, Any] = {}

        def realise(argument: Any) -> Any:
            if isinstance(argument, View):
                if argument not in self._views:
                    self._views[argument] = argument.take(self._placed[argument.base])
                return self._views[argument]
            return self._placed[argument] if isinstance(argument, Tensor) else argument

        super().__init__(*nested.replace_leaves((self.call.args, self.call.kwargs), realise))

    def refill(self, source: "Inputs") -> None:
        """New values in the same memory and the same tensor objects, with no trace in their version counters."""
        for (spec, buffer), values in zip(self.buffers.items(), source.buffers.values(), strict=True):
            buffer.data.copy_(values)
            tensor = self._placed[spec]
            if (tensor.shape, tensor.stride()) != (spec.shape, spec.placement.strides):  # `out` was resized
                self._placed[spec] = place(spec, buffer)
        self._realise()

    @property
    def all_on_device(self) -> bool:
        """Whether a captured graph would see a refill: nothing was computed from a buffer, or passed by value."""
        return not any(spec.on_cpu for spec in self.buffers) and all(
            isinstance(made, torch.Tensor) and _address(made) == _address(self.buffers[view.base])
            for view, made in self._views.items()
        )

    def memory(self) -> dict[str, torch.Tensor]:
        """All the memory behind the arguments, each part under the name of the first that lies in it."""
        whole = {_address(buffer): buffer for buffer in self.buffers.values()}
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for name, tensor in self.tensors().items():
            found.setdefault(_address(tensor), (name, whole.get(_address(tensor), tensor)))
        return dict(found.values())


def make_inputs(case: Case, device: torch.device, seed: int, draw: int = 0) -> Inputs:
    """Each `draw` has other values. Where a case fixes all of its values, odd draws borrow those of its twin."""
    call = case.call
    if draw % 2 and not any(map(_varies, call.tensors)) and (twin := case.twin()):
        return Inputs(call, dict(zip(call.tensors, make_inputs(twin, device, seed).buffers.values(), strict=True)))
    buffers = {}
    for position, spec in enumerate(call.tensors):
        digest = hashlib.sha256(f"{seed}/{case.id}/{position}{f'/{draw}' if draw else ''}".encode()).digest()
        generator = torch.Generator("cpu" if spec.on_cpu else device)
        generator.manual_seed(int.from_bytes(digest[:8], "little") >> 1)
        dtype = dtypes.to_torch(spec.dtype)
        random = partial(draw_values, spec.values if isinstance(spec.values, str) else "normal")
        count = spec.placement.buffer_elements
        if draw and count > _PERIOD and generator.device.type == "cpu":
            period, whole = random(_PERIOD, dtype, generator), count - count % _PERIOD
            buffer = buffers[spec] = period.new_empty(count)
            buffer[:whole].view(-1, _PERIOD).copy_(period)
            buffer[whole:] = period[: count - whole]
        else:
            buffer = buffers[spec] = random(count, dtype, generator)
        if isinstance(spec.values, Given):
            fill(spec, buffer, spec.values.take(seed, draw))
        elif not isinstance(spec.values, str):
            fill(spec, buffer, torch.as_tensor(spec.values, dtype=dtype).reshape(spec.shape))
        if spec.arrange:
            fill(spec, buffer, spec.arrange(place(spec, buffer)))
    return Inputs(call, buffers)


def place(spec: Tensor, buffer: torch.Tensor) -> torch.Tensor:
    return buffer.as_strided(spec.shape, spec.placement.strides, spec.placement.offset)


def fill(spec: Tensor, buffer: torch.Tensor, values: torch.Tensor) -> None:
    """Sets a tensor's elements, and not its padding. Along a stride of zero the first value counts."""
    distinct = tuple(slice(None) if stride else slice(1) for stride in spec.placement.strides)
    place(spec, buffer)[distinct].copy_(values.expand(spec.shape)[distinct])


def _varies(spec: Tensor) -> bool:
    """A mask that was arranged is as good as fixed."""
    return isinstance(spec.values, str | Given) and not (spec.arrange and spec.dtype == "bool")


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
