"""The hardware and software that a job ran on."""

from typing import NamedTuple


class Machine(NamedTuple):
    """The device and the software versions that a job ran with. Each field is a column of its row."""

    device: str = ""
    hardware: str = ""
    threads: int | None = None
    torch: str = ""
    triton: str = ""
    python: str = ""
