"""The options of a comparison that decide what fails it."""

import re
from dataclasses import dataclass

from ..model.errors import UsageError


@dataclass(frozen=True)
class Criteria:
    threshold: float = 0.05
    allow_different_hardware: bool = False
    allow_missing: bool = False


def parse_threshold(text: str) -> float:
    """Converts a percentage such as "5%" or "5" to a fraction. Raises `UsageError` for "0.05", which is ambiguous."""
    match = re.fullmatch(r"([0-9]{1,6}(?:[.,][0-9]*)?|\.[0-9]+)\s*(%?)", text.strip())
    if not match:
        raise UsageError(f"--threshold takes a percentage such as 5%, not {text[:40]!r}")
    number = float(match[1].replace(",", "."))
    if 0 < number < 1 and not match[2]:
        raise UsageError(f"--threshold {number:g} is ambiguous; write {100 * number:g}% or {number:g}%")
    return number / 100
