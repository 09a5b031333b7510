"""Turns a case into real arguments. They depend on the seed, the case's id and the draw, and on nothing else."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import increment_version

from ..model import dtypes, nested
from ..model.call import Call, Parts, Tensor, View, slots
from ..model.sweeps import Case
from ..model.values import Drawn, Given, Random
from .values import arrange_rows, converted, draw_values, listed_values

# A CPU is slow to draw, so after the first draw a large tensor repeats. A prime lines up with no row or block.
_PERIOD_ELEMENTS = 131_071
_MAX_DRAWN_AT_ONCE_ELEMENTS = 2**26  # values are drawn in a wider dtype; this bounds that temporary


class Arguments:
    """The real tensors and values of a call. No tensor here requires a gradient; `invocation.py` adds that."""

    def __init__(self, call: Call, parts: Parts, differentiable: Collection[str]) -> None:
        """`differentiable` names the tensors that have a gradient."""
        self.call, self.parts, self.args, self.kwargs = call, parts, parts.args, parts.kwargs
        self.differentiable = differentiable
        found = [(slot, each) for slot, each in slots(parts, call.positional) if isinstance(each, torch.Tensor)]
        self.slots = {slot.name: slot for slot, _ in found}
        self._tensors = {slot.name: each for slot, each in found}

    def apply(self, function: Callable[..., Any]) -> Any:
        """Calls a function on these arguments as they are. That suits a table's own functions, such as `flops`."""
        return function(*self.args, **self.kwargs)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Returns every tensor by the name that messages use, such as "argument 1"."""
        return self._tensors

    def raise_versions(self) -> None:
        """Raises every tensor's version counter, so that a cache keyed by it takes the values to be new."""
        increment_version(list(self._tensors.values()))

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Arguments":
        """Returns these arguments with `change` applied to each tensor, once even if it is passed twice."""
        return Arguments(self.call, change_tensors(self.parts, change), self.differentiable)

    def with_copies_of(self, names: Collection[str]) -> "Arguments":
        """Returns these arguments with the named tensors cloned."""
        chosen = {id(self._tensors[name]) for name in names}
        return self.changed(lambda x: x.clone() if id(x) in chosen else x)

    def for_reference(self) -> "Arguments":
        """Returns these arguments with contiguous incoming gradients.

        Other layouts are there to test the kernel, and torch's own cuDNN attention is wrong for a broadcast one.
        """
        strided = {id(each) for each in self.parts.incoming.values() if not each.is_contiguous()}
        return self.changed(lambda x: x.contiguous() if id(x) in strided else x) if strided else self


def change_tensors(parts: Parts, change: Callable[[torch.Tensor], torch.Tensor]) -> Parts:
    changed: dict[int, torch.Tensor] = {}

    def once(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor) and id(leaf) not in changed:
            changed[id(leaf)] = change(leaf)
        return changed.get(id(leaf), leaf)

    return parts.replace_leaves(once)


class Inputs(Arguments):
    """A call's arguments, and the flat buffers, padding included, that its tensors are views of."""

    def __init__(self, call: Call, buffers: Mapping[Tensor, torch.Tensor]) -> None:
        self.call, self.buffers = call, buffers
        self._placed = {spec: place(spec, each) for spec, each in buffers.items()}
        self._realise()

    def _realise(self) -> None:
        """Replaces each `Tensor` and `View` of the call with its real tensor, and notes which need gradients."""
        views = dict.fromkeys(each for each in nested.leaves(tuple(self.call.parts)) if isinstance(each, View))
        self._views = {view: view.take(self._placed[view.base]) for view in views}
        made: dict[Tensor | View, Any] = {**self._placed, **self._views}  # type: ignore[dict-item]
        asking = [each for spec, each in made.items() if (spec.base if isinstance(spec, View) else spec).requires_grad]
        super().__init__(self.call, self.call.parts.replace_leaves(partial(_look_up, made)), ())
        tracked = {id(each) for each in nested.leaves(asking) if isinstance(each, torch.Tensor) and is_inexact(each)}
        self.differentiable = [name for name, each in self._tensors.items() if id(each) in tracked]

    def refill(self, source: "Inputs", only: Collection[Tensor] | None = None) -> None:
        """Copies `source`'s values into the same memory and tensor objects, and raises their version counters."""
        for (spec, buffer), values in zip(self.buffers.items(), source.buffers.values(), strict=True):
            if only is not None and spec not in only:
                continue
            buffer.detach().copy_(values)  # the views share its counter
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

    @property
    def drawn(self) -> list[str]:
        """The names of the real float arguments whose values are plainly random, with no repeated memory."""
        plain = (x for spec, x in self._placed.items() if isinstance(spec.values, Random) and not spec.arrange)
        found = {id(x) for x in plain if x.is_floating_point() and is_inexact(x) and x.numel() and 0 not in x.stride()}
        return [name for name, each in self.tensors().items() if id(each) in found]

    def memory(self) -> dict[str, torch.Tensor]:
        """Returns each whole buffer behind the arguments, under the name of the first argument that lies in it."""
        whole = {_address(buffer): buffer for buffer in self.buffers.values()}
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for name, tensor in self.tensors().items():
            found.setdefault(_address(tensor), (name, whole.get(_address(tensor), tensor)))
        return dict(found.values())


def make_inputs(
    case: Case, device: torch.device, seed: int, draw: int = 0, known: Mapping[Tensor, torch.Tensor] | None = None
) -> Inputs:
    """Makes a case's arguments on a device, with other random values for each `draw`.

    If the case fixes all of its values, an odd draw takes those of a like case of its sweep. `known` has buffers of
    this draw that need not be made again.
    """
    call, known = case.call, known or {}
    if draw % 2 and not any(map(_varies, call.tensors)) and (twin := case.twin()):
        return Inputs(call, dict(zip(call.tensors, make_inputs(twin, device, seed).buffers.values(), strict=True)))
    buffers = {}
    for position, spec in enumerate(call.tensors):
        digest = hashlib.sha256(f"{seed}/{case.id}/{position}{f'/{draw}' if draw else ''}".encode()).digest()
        generator = torch.Generator("cpu" if spec.on_cpu else device)
        generator.manual_seed(int.from_bytes(digest[:8], "little") >> 1)
        buffers[spec] = known[spec] if spec in known else _make_buffer(spec, generator, seed, draw)
    return Inputs(call, buffers)


def independent_parts(call: Call) -> list[list[Tensor]]:
    """Returns the parts of a call that may come from another draw than the rest: the state, and each random tensor."""
    parts = [[spec] for spec in call.tensors if isinstance(spec.values, Random) and _varies(spec)]
    state = [spec for spec in call.parts.state.values() if isinstance(spec, Tensor)]
    return [each for each in (state, *parts) if 0 < len(each) < len(call.tensors)]


def _make_buffer(spec: Tensor, generator: torch.Generator, seed: int, draw: int) -> torch.Tensor:
    dtype, count, values = dtypes.to_torch(spec.dtype), spec.placement.buffer_elements, spec.values
    random = partial(draw_values, values if isinstance(values, Random) else "normal", spec.scale, dtype, generator)
    if isinstance(values, Drawn) and spec.layout == "contiguous":  # it has no padding to draw
        buffer = torch.empty(count, dtype=dtype, device=generator.device)
    elif draw and count > _PERIOD_ELEMENTS and generator.device.type == "cpu":
        period, whole = random(_PERIOD_ELEMENTS), count - count % _PERIOD_ELEMENTS
        buffer = period.new_empty(count)
        buffer[:whole].view(-1, _PERIOD_ELEMENTS).copy_(period)
        buffer[whole:] = period[: count - whole]
    elif count > _MAX_DRAWN_AT_ONCE_ELEMENTS:
        buffer = torch.empty(count, dtype=dtype, device=generator.device)
        for part in buffer.split(_MAX_DRAWN_AT_ONCE_ELEMENTS // 8):
            part.copy_(random(len(part)))
    else:
        buffer = random(count)
    if isinstance(values, Given):
        fill(spec, buffer, values.take(seed, draw))
    elif isinstance(values, Drawn):
        fill(spec, buffer, values.take(seed, draw, generator.device))
    elif not isinstance(values, Random):
        fill(spec, buffer, listed_values(spec))
    elif (rows := arrange_rows(values, place(spec, buffer), generator)) is not None:
        fill(spec, buffer, rows)
    if spec.arrange:
        fill(spec, buffer, spec.arrange(place(spec, buffer)))
    return buffer


def place(spec: Tensor, buffer: torch.Tensor) -> torch.Tensor:
    """Returns the tensor that `spec` describes, as a view of its flat buffer."""
    return buffer.as_strided(spec.shape, spec.placement.strides, spec.placement.offset)


def fill(spec: Tensor, buffer: torch.Tensor, values: torch.Tensor) -> None:
    """Sets a tensor's elements, and not its padding. Along a stride of zero the first value counts."""
    overwrite(place(spec, buffer), converted(values, buffer.dtype))


def overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Copies values into a tensor and raises its version counter. The tensor may have strides of zero."""
    distinct = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    tensor.detach()[distinct].copy_(values.expand(tensor.shape)[distinct])


def is_inexact(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds real or complex floats that torch can compute in, which excludes fp8."""
    return tensor.is_complex() or (tensor.is_floating_point() and tensor.itemsize > 1)


def _look_up(made: Mapping[Tensor | View, Any], argument: Any) -> Any:
    return made[argument] if isinstance(argument, Tensor | View) else argument


def _varies(spec: Tensor) -> bool:
    """Whether a tensor's values differ from draw to draw. A bool mask with `arrange` counts as fixed."""
    return isinstance(spec.values, Random | Given | Drawn) and not (spec.arrange and spec.dtype == "bool")


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
