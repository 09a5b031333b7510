"""Formats and parses the `timeline` column: the steps of the kernel's call and of torch's, as JSON."""

import json
import math
from typing import NamedTuple

import msgspec

from ..model.profile import Profile

_MAX_STEPS = 64  # of one call, the longest; a spreadsheet's cell holds 32,767 characters
_MAX_NAME_CHARACTERS = 80


class Bar(NamedTuple):
    name: str
    start_us: float
    us: float


def format_timeline(profile: Profile) -> str:
    lanes = [
        [
            Bar((x.operator or x.name)[:_MAX_NAME_CHARACTERS], round(x.start_us, 2), round(x.us, 2))
            for x in steps
            if x.us
        ]
        for steps in (profile.steps, profile.torch_steps)
    ]
    longest = [sorted(sorted(bars, key=lambda x: -x.us)[:_MAX_STEPS], key=lambda x: x.start_us) for bars in lanes]
    return json.dumps(longest, separators=(",", ":")) if lanes[0] else ""


def parse_timeline(cell: str) -> tuple[list[Bar], list[Bar]]:
    """Returns the kernel's bars and torch's. A cell that is empty, or has been spoilt by an edit, gives none."""
    try:
        lanes = msgspec.json.decode(cell, type=tuple[list[Bar], list[Bar]])
    except msgspec.DecodeError:
        return [], []
    own, torchs = ([x for x in bars if x.start_us >= 0 and 0 < x.us < math.inf] for bars in lanes)
    return own, torchs
