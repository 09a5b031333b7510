"""What a stress rule may ask about a case when that runs: its tensors, its reference's outputs and graph."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch

from .._compat.tensors import version
from ..calls.indices import checked_indices
from ..calls.inputs import Arguments, Inputs, make_inputs, overwrite, place
from ..calls.invocation import invoke
from ..calls.outputs import Outputs, collect, share_memory
from ..calls.torch_state import full_precision
from ..graph import Graph, record
from ..model.call import Tensor, View, slots, with_tensors
from ..model.op import Op
from ..model.sweeps import Case
from ..model.values import Random
from ..system.generators import seed_generators
from .edits import with_elements

_SAME_WITHIN = 2**-6  # of an output's RMS, which allows for atomic additions


class Argument(NamedTuple):
    """One tensor of a call whose values a rule can change."""

    name: str  # by which `Arguments` and the graph know it, such as "argument 2"
    title: str  # in the reference's words, such as "labels"
    spec: Tensor  # that it is, or is a view of
    values: torch.Tensor

    @property
    def is_constrained(self) -> bool:
        """Whether the table lists or arranges its values, which may be to meet a precondition."""
        return bool(self.spec.arrange) or not isinstance(self.spec.values, Random)


@dataclass(eq=False)
class Probe:
    """One stress case on its device. Every call that is made here is a forward, even if the case is a backward."""

    op: Op
    case: Case  # with a module's state
    device: torch.device
    seed: int
    # Its block calls the kernel that it yields. An exception anywhere else counts as the table's, and skips the case.
    kernel: Callable[[], AbstractContextManager[Callable[..., Any]]]

    def inputs(self, case: Case | None = None) -> Inputs:
        """Makes the tensors of this case or of a variant of it."""
        with full_precision(self.device):
            return make_inputs(case or self.case, self.device, self.seed)

    @cached_property
    def arguments(self) -> list[Argument]:
        """The call's non-empty tensors, except a module's state and any `View` that has memory of its own."""
        inputs, call, found = self.inputs(), self.case.call, dict[int, Argument]()
        for slot, each in slots(call.parts, call.positional):
            if isinstance(each, Tensor | View) and slot.name in inputs.tensors() and not slot.is_state:
                spec, values = each.base if isinstance(each, View) else each, inputs.tensors()[slot.name]
                if share_memory(values, inputs.buffers[spec]):
                    found.setdefault(id(values), Argument(slot.name, slot.title, spec, values))
        return list(found.values())

    @property
    def integers(self) -> list[Argument]:
        return [each for each in self.arguments if each.values.dtype in (torch.int32, torch.int64)]

    def with_values(self, changes: Mapping[str, torch.Tensor]) -> Case:
        """Returns a copy of the case in which the named `arguments` have these values."""
        inputs, specs = self.inputs(), {each.spec for each in self.arguments if each.name in changes}
        for name, values in changes.items():
            overwrite(inputs.tensors()[name], values)

        def pin(spec: Tensor) -> Tensor:
            return with_elements(spec, place(spec, inputs.buffers[spec]))

        return replace(self.case, call=with_tensors(self.case.call, lambda x: pin(x) if x in specs else x))

    @contextmanager
    def reference(self, inputs: Arguments) -> Iterator[Callable[..., Any]]:
        """Yields the reference, for a block that calls it in full precision and with its indices checked."""
        with full_precision(self.device), checked_indices(inputs, always=True):
            yield self.op.reference

    def outputs(self, case: Case | None = None) -> Outputs:
        """Returns the reference's outputs on this case or on a variant of it."""
        inputs = _untracked(self.inputs(case))
        with self.reference(inputs) as reference:
            return collect(invoke(reference, inputs), inputs, self.written)

    def outputs_if_taken(self, case: Case) -> Outputs:
        """Returns the reference's outputs on a variant of the case, or no outputs if it raises."""
        with suppress(Exception):
            return self.outputs(case)
        return {}

    def seeded_outputs(self, case: Case | None = None) -> Outputs:
        """Returns the reference's outputs as `outputs` does, but with the same random numbers each time."""
        seed_generators(self.seed)
        return self.outputs(case)

    def kernel_outputs(self, case: Case | None = None) -> Outputs:
        """Returns the kernel's outputs on this case or on a variant of it. No guard looks at the call."""
        inputs, written = self.inputs(case), self.written
        with self.kernel() as kernel:
            result = invoke(kernel, inputs)
        return collect(result, inputs, written)

    @cached_property
    def written(self) -> list[str]:
        """The names of the arguments that the reference writes."""
        inputs = _untracked(self.inputs().changed(torch.clone))  # views would share a version
        versions = {name: version(each) for name, each in inputs.tensors().items()}
        with self.reference(inputs) as reference:
            invoke(reference, inputs)
        return [name for name, each in inputs.tensors().items() if version(each) != versions[name]]

    @cached_property
    def graph(self) -> Graph:
        """The reference's graph, including nodes whose results only decide Python's control flow or a shape."""
        return self.graph_of(self.case)

    def graph_of(self, case: Case) -> Graph:
        """Records the reference on a variant of the case."""
        inputs, written = _untracked(self.inputs(case)), self.written
        # The check of indices lies beneath the recorder, which would take its reads for the reference's.
        with self.reference(inputs) as reference:
            return record(lambda: collect(invoke(reference, inputs), inputs, written), inputs.tensors())


def are_same(one: Outputs, other: Outputs) -> bool:
    """Whether two calls gave the same shapes and dtypes, and values that differ by no more than rounding might."""

    def is_same(left: torch.Tensor, right: torch.Tensor) -> bool:
        if (left.shape, left.dtype) != (right.shape, right.dtype):
            return False
        if not left.is_floating_point():
            return torch.equal(left, right)
        left, right = (each.double().nan_to_num(0, 0, 0) for each in (left, right))
        return bool((left - right).norm() <= _SAME_WITHIN * right.norm())

    return one.keys() == other.keys() and all(is_same(each, other[name]) for name, each in one.items())


def _untracked(inputs: Arguments) -> Arguments:
    return Arguments(inputs.call, inputs.parts, ())
