"""What the calls of one case did under the interpreter."""

from dataclasses import dataclass

from ...model.backends import MAX_INTERPRETED
from ...model.outcome import Cause, Outcome, Remark


@dataclass
class Log:
    too_large: bool = False
    launched: bool = False
    corrected: bool = False
    known_fault: str = ""  # of the interpreter, that they met

    @property
    def excuse(self) -> Outcome | None:
        """What to report in the place of a wrong result."""
        if not self.known_fault:
            return None
        return Outcome(Cause.NEEDS_GPU, f"Triton's interpreter {self.known_fault}, a known fault; this needs a GPU")

    @property
    def remarks(self) -> tuple[Remark, ...]:
        return (Remark.INTERPRETED_BF16,) if self.corrected else (Remark.INTERPRETED,) if self.launched else ()


log = Log()


def begin(elements: int) -> Log:
    vars(log).update(vars(Log(too_large=elements > MAX_INTERPRETED)))
    return log
