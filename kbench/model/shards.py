"""Splits a selection among machines."""

import hashlib
import re
from typing import NamedTuple

from .errors import UsageError

MAX_SHARDS = 10_000  # far more than any CI matrix has, and few enough for `merge` to list those that are missing


class Shard(NamedTuple):
    """Part `number` of a selection that is split into `total` parts, as `--shard` names it."""

    number: int  # from 1
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def holds(self, op: str, case: str) -> bool:
        """Whether a case belongs to this shard.

        Only a hash of the names decides, so neither a new case nor a machine's backends move any other case. Shards
        of different releases must agree, so never change the hash.
        """
        digest = hashlib.sha256(f"{op}/{case}".encode(errors="replace")).digest()
        return int.from_bytes(digest[:8], "big") % self.total == self.number - 1


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,9})\s*/\s*([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 1/4, not {text[:40]!r}")
    if int(match[2]) > MAX_SHARDS:
        raise UsageError(f"--shard splits into at most {MAX_SHARDS:,} parts")
    return Shard(int(match[1]), int(match[2]))
