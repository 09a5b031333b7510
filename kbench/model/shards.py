"""Splits a selection among machines."""

import hashlib
import re
from typing import NamedTuple

from .errors import UsageError

MOST_SHARDS = 10_000


class Shard(NamedTuple):
    number: int  # from 1
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def holds(self, op: str, case: str) -> bool:
        """By name alone, so that neither a machine's backends nor a new case moves any other. Never change it."""
        digest = hashlib.sha256(f"{op}/{case}".encode(errors="replace")).digest()
        return int.from_bytes(digest[:8], "big") % self.total == self.number - 1


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,9})\s*/\s*([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {text[:40]!r}")
    if int(match[2]) > MOST_SHARDS:
        raise UsageError(f"--shard splits into at most {MOST_SHARDS:,} parts")
    return Shard(int(match[1]), int(match[2]))
