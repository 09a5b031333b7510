"""Compiles Triton launches for a target GPU that need not be there, on tensors that have no memory.

A function that launches kernels goes in. Out comes an `Inspection`, which has each kernel's registers, spills, shared
memory and widest global loads and stores.
"""

from .compiler import Compiler, Inspection, install

__all__ = ["Compiler", "Inspection", "install"]
