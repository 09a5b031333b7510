"""What the calls of one case, or one whole program, did under the interpreter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import ClassVar

from ...model.outcome import Cause, Fault, Outcome, Remark
from ...model.stops import Skipped


@dataclass
class Log:
    refuse: Callable[[], Skipped | None] = lambda: None  # asked before each launch
    stops_at_fault: bool = False
    launched: bool = False  # or tried to
    launches: int = 0  # that were checked
    partly_checked: int = 0  # of those
    corrected: bool = False  # for bf16
    needs_kbench: bool = False  # Triton's own interpreter could not have run it
    block_pointers: bool = False  # which this Triton no longer compiles
    updates_in_place: bool = False  # the latest launch read a tensor that it wrote
    configuration: str = ""  # the autotuner's, of the launch that is running
    skip: Outcome | None = None  # of the latest launch that was not run
    refusals: dict[str, str] = field(default_factory=dict)  # why a kernel cannot be interpreted, by its name
    found: dict[object, Fault] = field(default_factory=dict)
    has_user_kernels: ClassVar[bool] = False  # in this process

    def add(self, fault: Fault) -> None:
        self.needs_kbench |= isinstance(fault.kind, Cause)
        self.found.setdefault(fault.identity, fault._replace(configuration=self.configuration))

    @property
    def faults(self) -> list[Fault]:
        return [each for each in self.found.values() if isinstance(each.kind, Cause)]

    @property
    def harmless(self) -> list[Fault]:
        return [each for each in self.found.values() if isinstance(each.kind, Remark)]

    @property
    def remarks(self) -> tuple[Remark, ...]:
        applies = {
            Remark.INTERPRETED: self.launched and not self.corrected,
            Remark.INTERPRETED_BF16: self.corrected,
            Remark.BLOCK_POINTERS: self.block_pointers,
            Remark.SAME_VALUE: bool(self.harmless),
        }
        return tuple(remark for remark, holds in applies.items() if holds)


log = Log()


def begin(refuse: Callable[[], Skipped | None] = lambda: None, *, stops_at_fault: bool = True) -> Log:
    vars(log).update(vars(Log(refuse, stops_at_fault)))
    return log


def has_user_kernels() -> bool:
    """Whether this process has defined a Triton kernel of the user's under the interpreter."""
    return Log.has_user_kernels


@contextmanager
def recording(refuse: Callable[[], Skipped | None] = lambda: None) -> Iterator[Log]:
    """Yields the report of the launches inside the block. An enclosing recording gets their faults too."""
    outer = vars(log).copy()
    begin(refuse)
    try:
        yield log
    finally:
        vars(log).update(outer, found=log.found | outer["found"], launches=log.launches + outer["launches"])
