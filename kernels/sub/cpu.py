"""The `cpu` backend: hands a loop to cpu.cpp, or to cpu_complex.cpp."""

from collections.abc import Sequence
from pathlib import Path

from .._shared.loop import Traversal
from .._shared.native import CpuKernel, dtype_word
from .._shared.plans import Given, Launch, Plan, Signature
from .._shared.sizes import Size

KERNEL = CpuKernel(Path(__file__).with_suffix(".cpp"))
_COMPLEX_KERNEL = CpuKernel(Path(__file__).with_name("cpu_complex.cpp"))


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    """Plans `out = a + factor * b` on the CPU. Each operand is passed after its dtype, which for a number is 0."""
    is_new, loop, dtype = sizes[0], Traversal.of(sizes[1:], 3), signature.dtype
    dtypes = (dtype_word(each.dtype.to_real()) if each else 0 for each in signature.memories)
    operands = (word for index, own in enumerate(dtypes) for word in (own, Given(index)))
    arguments = (dtype_word(dtype.to_real()), is_new, *loop.as_arguments(), *operands)
    return Plan([Launch(_COMPLEX_KERNEL if dtype.is_complex else KERNEL, arguments)])
