"""One case and one kernel, set up so that the kernel and the reference can each be called on any draw of values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...model.implementation import Rules
from ...model.op import Op
from ...model.outcome import Stage
from ...model.sweeps import Case
from ..inputs import Inputs, make_inputs
from ..memory import bytes_to_check, is_out_of_memory, require_room, skip_if_out_of_memory
from ..outputs import collect, require_comparable
from ..torch_state import full_precision
from .arguments import written_by_reference
from .expected import Expected
from .guarded_call import Conditions, GuardedInputs, Observed
from .reference import run_reference


class Fixture:
    def __init__(
        self,
        op: Op,
        case: Case,
        kernel: Callable[..., Any],
        device: torch.device,
        seed: int,
        rules: Rules,
        enter: Callable[[Stage], None] = lambda stage: None,
    ) -> None:
        self.op, self.case, self.kernel, self.device = op, case, kernel, device
        self.seed, self.rules, self.enter = seed, rules, enter
        self.written: list[str] = []  # the arguments that the operator writes
        self.precision = op.precision  # which is TF32 too once the kernel is seen to leave that to cuDNN
        self._guards_allocations = rules.guards

    def set_up(self) -> Expected:
        """Makes the kernel's inputs and runs the reference, which shows the arguments that the operator writes."""
        self.enter(Stage.INPUTS)
        require_room(bytes_to_check(self.case), self.device)
        values = self.values(0)
        with skip_if_out_of_memory(self.device):
            self.guarded = GuardedInputs(values, self.device, self.rules.guards, self.case.elements)
        versions = {name: each._version for name, each in values.tensors().items()}
        result = self._run_reference(values)
        self.written = written_by_reference(self.guarded.inputs, values, versions)
        if not self.case.raises:
            require_comparable(result)
        if not (self.case.raises or collect(result, values, self.written)):
            raise ValueError(f"it wrote no argument and returned {type(result).__name__}, so nothing can be compared")
        return self._expected(result, values, 0)

    def values(self, draw: int) -> Inputs:
        with skip_if_out_of_memory(self.device), full_precision(self.device):
            return make_inputs(self.case, self.device, self.seed, draw)

    def expect(self, draw: int, values: Inputs | None = None) -> Expected:
        """Runs the reference. It may write to `values`, which are those of `draw`."""
        values = values or self.values(draw)
        return self._expected(self._run_reference(values), values, draw)

    def observe(self, values: Inputs | None, conditions: Conditions, guarded: GuardedInputs | None = None) -> Observed:
        """Runs the kernel. Without `values`, its inputs stay as they are."""
        self.enter(Stage.KERNEL)
        call = partial((guarded or self.guarded).call, self.kernel, written=self.written, is_refusal=self._is_refusal)
        try:
            return call(values, conditions if self._guards_allocations else conditions._replace(poison=None))
        except RuntimeError as error:
            if not self._guards_allocations or "not resizable" not in str(error):
                raise
        self._guards_allocations = False  # it grows a tensor of its own, which one between bands cannot do
        return call(values or self.values(0), conditions._replace(poison=None))

    def _is_refusal(self, error: Exception) -> bool:
        """From a user's kernel, NotImplementedError asks for a skip."""
        asks_to_skip = isinstance(error, NotImplementedError) and not self.rules.strict
        return bool(self.case.raises) and not is_out_of_memory(error) and not asks_to_skip

    def _run_reference(self, values: Inputs) -> Any:
        self.enter(Stage.REFERENCE)
        return run_reference(self.op.reference, values, self.device, self.case.raises)

    def _expected(self, result: Any, values: Inputs, draw: int) -> Expected:
        remake, op = partial(self.values, draw), self.op
        return Expected(op, result, values, self.written, remake, self.rules.strict, self.precision, self.device)
