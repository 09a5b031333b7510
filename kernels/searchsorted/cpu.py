"""The `cpu` backend: hands a search to cpu.cpp."""

from collections.abc import Sequence
from pathlib import Path

from .._shared.native import CpuKernel, dtype_word
from .._shared.plans import Launch, Plan, Signature
from .._shared.sizes import Size
from .arguments import Search

KERNEL = CpuKernel(Path(__file__).with_suffix(".cpp"))


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    search = Search.of(signature, sizes)
    return Plan([Launch(KERNEL, (dtype_word(signature.dtype), search.is_new, *search.as_arguments()))])
