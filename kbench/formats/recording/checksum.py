"""The last line of a recorded table, which shows whether the file is still as kbench wrote it."""

import hashlib
from pathlib import Path

_PREFIX = b"# kbench.record replaces this file only while it has the checksum "


def with_checksum(source: str) -> str:
    return source + _last_lines(source.encode()).decode()


def is_unedited(file: Path) -> bool:
    content = file.read_bytes().replace(b"\r\n", b"\n")  # as git may check it out
    source = content.rpartition(b"\n" + _PREFIX)[0]
    return content == source + _last_lines(source)


def _last_lines(source: bytes) -> bytes:
    return b"\n" + _PREFIX + hashlib.sha256(source).hexdigest()[:16].encode() + b".\n"
