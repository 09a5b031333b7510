"""The hardware and software that a job ran on."""

from typing import NamedTuple


class Machine(NamedTuple):
    """Each field is a column of a row."""

    device: str = ""
    hardware: str = ""
    threads: int | None = None
    torch: str = ""
    triton: str = ""
    python: str = ""
