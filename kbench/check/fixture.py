"""One case and one kernel, set up so that the kernel and the reference can each be called on any draw of values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, TypeVar

import torch

from .._compat.tensors import version
from ..calls.inputs import Arguments, Inputs, make_inputs
from ..calls.invocation import invoke, synchronize
from ..calls.memory import is_out_of_memory, require_room, skip_if_out_of_memory
from ..calls.modules import with_state
from ..calls.outputs import Incomparable, collect, new_tensors, require_comparable
from ..calls.torch_state import full_precision, without_cudnn_tf32
from ..graph import Graph
from ..model import dtypes
from ..model.call import with_parts
from ..model.implementation import Rules
from ..model.op import Op, PerCase, made_for
from ..model.outcome import Stage
from ..model.parameters import positional_names
from ..model.sweeps import Case
from ..numerics import Leniency, elements
from ..stress.probe import Probe
from .cache import DrawWorkspace, Workspaces
from .expected import Expected
from .guarded_call import Conditions, GuardedInputs, Observed
from .meaning import require_meaningful
from .reference import destinations, incoming_gradients, run_reference, written_by_reference
from .tunings import Tunings

T = TypeVar("T")

# Copies of a call's tensors that a check holds: the kernel's, the reference's, and a quarter for the piece in hand.
_PEAK_COPIES = 2.25


class Fixture:
    """A kernel, its reference and one case on one device. Call `set_up` before any other method."""

    def __init__(
        self,
        op: Op,
        case: Case,
        kernel: Callable[..., Any],
        device: torch.device,
        seed: int,
        rules: Rules,
        enter: Callable[[Stage], None] = lambda stage: None,
        workspaces: Workspaces | None = None,
    ) -> None:
        self.op, self.case, self.kernel, self.device = op, case, kernel, device
        self.seed, self.rules, self.enter = seed, rules, enter
        self._workspaces = workspaces or Workspaces()
        self._graphs: list[Graph] = []  # the reference's latest, which later draws and variants may use again
        self._as_given = op, case, kernel  # `set_up` replaces all three
        self.written: list[str] = []  # the arguments that the operator writes
        self.overwritable: list[str] = []  # the other arguments that a kernel may destroy
        self.judge = None if case.backward else op.judge
        self.precision = op.precision  # becomes "tf32" if the kernel turns out to use cuDNN's default TF32
        self.tunings: Tunings | None = None  # steers the autotuned launches of each `observe`, while it is set
        self._guards_allocations = rules.guards

    @property
    def is_rounded_by_cudnn(self) -> bool:
        return self.precision != self.op.precision

    @property
    def host_lines(self) -> set[tuple[str, int]]:
        """The lines of the user's code that may have made a tensor on the host, where a GPU could not read it."""
        return {self.case.sweep.declared_at for each in self.case.call.tensors if each.on_cpu}

    @property
    def writable(self) -> list[str]:
        """The names of all the arguments whose values a right kernel may change."""
        return [*self.written, *self.overwritable]

    def set_up(self) -> Expected:
        """Makes the kernel's inputs and runs the reference, which shows the arguments that the operator writes."""
        self._make_functions()
        self._add_state()
        self._add_incoming()
        values = self.values(0)
        self._guard(values)
        versions = {name: version(each) for name, each in values.tensors().items()}
        find_written = partial(written_by_reference, self.guarded.inputs, values, versions)
        with self._workspace(values) as workspace:
            result, self.written = self._result(values, workspace, find_written)
        self.overwritable = [name for name in _overwritable(self.op, values) if name not in self.written]
        if not self.case.raises:
            require_comparable(result)
        if not (self.case.raises or collect(result, values, self.written)):
            kind = type(result).__name__
            raise Incomparable(f"it wrote no argument and returned {kind}, so nothing can be compared")
        results = sum(map(elements.distinct_bytes, new_tensors(result, values)))
        require_room(int((_PEAK_COPIES - 1) * results), self.device)
        expected = self._expected(result, values, 0, workspace)
        if self.case.stress:
            with skip_if_out_of_memory(self.device), full_precision(self.device):
                require_meaningful(expected.standard, self.case)
        return expected

    def probe(self) -> Probe:
        """Returns the case for a stress rule to look into. It takes the place of `set_up`."""
        self._make_functions()
        self._add_state()
        self.enter(Stage.REFERENCE)
        return Probe(self.op, self.case, self.device, self.seed, self.calling_kernel)

    @contextmanager
    def calling_kernel(self) -> Iterator[Callable[..., Any]]:
        """Yields the kernel, for a block that calls it with no guards."""
        self.enter(Stage.KERNEL)
        with self._workspaces.calling_kernel():
            yield self.kernel
        synchronize(self.device)
        self.enter(Stage.REFERENCE)

    @cached_property
    def destinations(self) -> list[str]:
        """The names of the arguments that the operator writes without reading them, such as an `out` tensor."""
        if not self.written:
            return []
        with self._workspace(values := self.values(0)) as workspace, full_precision(self.device):
            find = partial(destinations, self.op.reference, values, self.written)
            return workspace.remember_call(f"the destinations among {self.written}", find)

    def remember(self, key: str, compute: Callable[[], T], is_worth_keeping: Callable[[T], bool]) -> T:
        """Returns `compute()`, or what it gave for another kernel on this case. It must not depend on the kernel."""
        with self._workspace(self.values(0)) as workspace:
            return workspace.remember(key, compute, is_worth_keeping)

    def for_case(self, case: Case) -> "Fixture":
        """Returns a new fixture with the same functions for a variant of this case."""
        other = type(self)(self.op, case, self.kernel, self.device, self.seed, self.rules, self.enter, self._workspaces)
        other._graphs, other.tunings = self._graphs, self.tunings
        return other

    def unused_copy(self) -> "Fixture":
        """Returns this fixture as it was before `set_up`, so holding no tensors."""
        return type(self)(*self._as_given, self.device, self.seed, self.rules, self.enter, self._workspaces)

    @contextmanager
    def making_room(self) -> Iterator[None]:
        """Frees large inputs while another fixture needs the memory, and makes them again if nothing raises."""
        if is_large := self.case.elements > elements.LARGE:
            del self.guarded
        yield
        if is_large:
            self._guard(self.values(0))

    def _guard(self, values: Inputs) -> None:
        with skip_if_out_of_memory(self.device):
            self.guarded = GuardedInputs(values, self.device, self.rules.guards, self.case.elements)

    def _make_functions(self) -> None:
        if isinstance(reference := self.op.reference, PerCase):
            self.enter(Stage.REFERENCE)
            with skip_if_out_of_memory(self.device):
                self.op = replace(self.op, reference=reference.make(self.case, self.device, self.seed))
        if isinstance(self.kernel, PerCase):
            self.enter(Stage.KERNEL)
            self.kernel = made_for(self.kernel, self.case, self.device, self.seed)

    def _add_state(self) -> None:
        """Adds a module's own tensors to the case, and the reference's names for its arguments."""
        self.enter(Stage.INPUTS)
        call = with_parts(with_state(self.case, self.op.reference, self.kernel))
        call.positional = positional_names(self.op.reference)
        self.case = replace(self.case, call=call)
        require_room(bytes_to_check(self.case, self.device), self.device)

    def _add_incoming(self) -> None:
        """Adds the gradients that come in to a backward."""
        if self.case.backward and not (call := self.case.call).parts.incoming:
            with self._workspace(values := self.values(0)) as workspace:
                find = partial(self._run_reference, values, incoming_gradients)
                incoming = workspace.remember_call("the incoming gradients", find)
            self.case = replace(self.case, call=with_parts(call, incoming=incoming))
            self.enter(Stage.INPUTS)

    def values(self, draw: int) -> Inputs:
        """Returns new input tensors with the values of that draw. The same draw always gives the same values."""
        with skip_if_out_of_memory(self.device), full_precision(self.device):
            return make_inputs(self.case, self.device, self.seed, draw)

    def expect(self, draw: int, values: Inputs | None = None) -> Expected:
        """Runs the reference on one draw of the inputs. If `values` holds that draw already, it may be written to."""
        values = values or self.values(draw)
        with self._workspace(values) as workspace:
            result, _ = self._result(values, workspace, lambda: self.written)
        return self._expected(result, values, draw, workspace)

    def observe(self, values: Inputs | None, conditions: Conditions, guarded: GuardedInputs | None = None) -> Observed:
        """Runs the kernel between guard bands. Without `values`, its inputs stay as the last call left them."""
        self.enter(Stage.KERNEL)
        conditions = conditions._replace(on_default_stream=self.rules.is_solution)
        call = partial(
            (guarded or self.guarded).call,
            self._new_kernel() if conditions.without_cudnn_tf32 else self.kernel,
            written=self.written,
            in_place=bool(self.writable),
            is_refusal=self._is_refusal,
        )
        with self._workspaces.calling_kernel(), self.tunings.applied(self.device) if self.tunings else nullcontext():
            try:
                observed = call(values, conditions if self._guards_allocations else conditions._replace(poison=None))
            except RuntimeError as error:
                if not self._guards_allocations or "not resizable" not in str(error):
                    raise
                self._guards_allocations = False  # it grows a tensor of its own, which one between bands cannot do
                observed = call(values or self.values(0), conditions._replace(poison=None))
        self.enter(Stage.COMPARING)
        return observed

    def _new_kernel(self) -> Callable[..., Any]:
        """Builds a model again with cuDNN's TF32 off, since a CUDA graph keeps the algorithm that it captured."""
        given = self._as_given[2]
        if not (isinstance(given, PerCase) and given.make_new):
            return self.kernel
        with without_cudnn_tf32():
            return given.make_new(self.case, self.device, self.seed)

    def _is_refusal(self, error: Exception) -> bool:
        """Whether an exception is the refusal that the case expects. A user's NotImplementedError asks for a skip."""
        asks_to_skip = isinstance(error, NotImplementedError) and not self.rules.strict
        return bool(self.case.raises) and not is_out_of_memory(error) and not asks_to_skip

    @contextmanager
    def _workspace(self, values: Inputs) -> Iterator[DrawWorkspace]:
        self.enter(Stage.REFERENCE)
        with skip_if_out_of_memory(self.device):
            yield self._workspaces.for_draw(self.op, self.case, values, self.device)

    def _result(
        self, values: Inputs, workspace: DrawWorkspace, written: Callable[[], list[str]]
    ) -> tuple[Any, list[str]]:
        """Returns the reference's result and the names of the arguments that it wrote, from the cache if possible."""
        return workspace.remember_call("the result", lambda: (self._run_reference(values), written()), itemgetter(1))

    def _run_reference(self, values: Inputs, call: Callable[..., Any] = invoke) -> Any:
        return run_reference(self.op, self.case, values, self.device, call)

    def _expected(self, result: Any, values: Inputs, draw: int, workspace: DrawWorkspace) -> Expected:
        op, remake = self.op, partial(_as_before, self.case, self.device, self.seed, draw, values, self.written)
        leniency = Leniency(
            self.precision,
            is_drop_in=self.rules.strict and not self.case.backward,
            is_stressed=bool(self.case.stress and self.case.stress.is_ill_conditioned),
        )
        expected = Expected(
            op.reference, result, values, self.written, remake, leniency, self.device, workspace, self._graphs
        )
        workspace.outputs = expected.outputs
        if self.judge:
            expected.leave_result_to_judge()
        return expected


def _as_before(case: Case, device: torch.device, seed: int, draw: int, after: Inputs, written: list[str]) -> Inputs:
    """Returns the inputs as they were before a call, making again only the buffers that it wrote."""
    touched = {after.tensors()[name].untyped_storage().data_ptr() for name in written}
    intact = {spec: x for spec, x in after.buffers.items() if x.numel() and x.data_ptr() not in touched}
    with skip_if_out_of_memory(device), full_precision(device):
        return make_inputs(case, device, seed, draw, known=intact)


def _overwritable(op: Op, inputs: Arguments) -> list[str]:
    """Returns the names of the arguments that a kernel may destroy. A module's state is never among them."""
    if isinstance(op.may_overwrite, bool):
        return [name for name, slot in inputs.slots.items() if op.may_overwrite and not slot.is_state]
    chosen = {id(inputs.tensors()[name]) for name, slot in inputs.slots.items() if slot.parameter in op.may_overwrite}
    return [name for name, each in inputs.tensors().items() if id(each) in chosen]


def bytes_to_check(case: Case, device: torch.device) -> int:
    """Estimates from the declared tensors how much memory a check needs until the reference has run.

    A result is taken to be as large as the largest tensor, but only on a CPU. A GPU raises if it runs out of memory.
    """
    tensors = case.call.tensors
    inputs = sum(each.buffer_bytes for each in tensors)
    is_incomplete = case.backward and not case.call.parts.incoming
    gradients = sum(each.buffer_bytes for each in tensors if each.requires_grad) if is_incomplete else 0
    result = case.elements * max((dtypes.itemsize(each.dtype) for each in tensors), default=0)
    return max(int(_PEAK_COPIES * (inputs + gradients)), 2 * inputs + result if device.type == "cpu" else 0)
