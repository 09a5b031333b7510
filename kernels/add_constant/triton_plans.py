"""The `triton` and `interpret` backends: sub's kernels with a factor of one."""

from collections.abc import Sequence

from .._shared.plans import Plan, Signature
from .._shared.sizes import Size
from ..sub import triton_plans


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    return triton_plans.plan(signature, sizes[1:])
