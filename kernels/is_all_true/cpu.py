"""The `cpu` backend: hands a loop to cpu.cpp."""

from collections.abc import Sequence
from pathlib import Path

from .._shared.loop import Traversal
from .._shared.native import CpuKernel
from .._shared.plans import Given, Launch, Plan, Signature
from .._shared.sizes import Size

KERNEL = CpuKernel(Path(__file__).with_suffix(".cpp"))


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    return Plan([Launch(KERNEL, (Given(0), Given(1), sizes[0], *Traversal.of(sizes[1:], 1).as_arguments()))])
