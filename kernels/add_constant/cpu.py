"""The `cpu` backend: sub's C++ with a factor of one."""

from collections.abc import Sequence

from .._shared.plans import Plan, Signature
from .._shared.sizes import Size
from ..sub import cpu

KERNEL = cpu.KERNEL


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    return cpu.plan(signature, sizes[1:])
