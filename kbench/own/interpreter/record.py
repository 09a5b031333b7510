"""What the calls of one case did under the interpreter."""

from dataclasses import dataclass

from ...backends import MAX_INTERPRETED
from ...results.schema import CORRECTED, INTERPRETED


@dataclass
class Usage:
    too_large: bool = False
    launched: bool = False
    corrected: bool = False
    doubt: str = ""  # a fault of the interpreter that they met

    @property
    def excuse(self) -> str:
        return self.doubt and f"Triton's interpreter {self.doubt}, a known fault; this needs a GPU"

    @property
    def note(self) -> str:
        return CORRECTED if self.corrected else INTERPRETED if self.launched else ""


usage = Usage()


def begin(elements: int) -> Usage:
    vars(usage).update(vars(Usage(too_large=elements > MAX_INTERPRETED)))
    return usage
