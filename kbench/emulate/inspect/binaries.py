"""Reads a kernel's registers, spills and access widths from the files that Triton compiled."""

import re
import subprocess
from collections.abc import Mapping
from typing import Any

from ..._compat.triton.driver import Binary, cuobjdump_path
from ...model import nested
from ...model.targets import Kernel
from .accesses import widths_in_llvm, widths_in_ptx


def describe(binary: Binary) -> Kernel:
    """Returns the registers, spills, shared memory and widest loads and stores of an NVIDIA or AMD binary."""
    name, files = binary.name, binary.files
    if "cubin" in files:
        command = [cuobjdump_path(), "--dump-resource-usage", str(files["cubin"])]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        usage = usage.partition(f"Function {name}:")[2]
        registers, spills = _number_after(usage, "REG"), _number_after(usage, "STACK")
        ptx = files["ptx"].read_text()
        uses_tma = f".b8 {name}_param" in ptx
        loads, stores = widths_in_ptx(ptx, _pointer_names(binary.signature, with_descriptors=not uses_tma))
    else:
        assembly = files["amdgcn"].read_text()
        registers = _number_after(assembly, r"\.vgpr_count")
        spills = _number_after(assembly, r"\.private_segment_fixed_size")
        pointers = _pointer_names(binary.signature, with_descriptors=True)
        loads, stores = widths_in_llvm(files["llir"].read_text(), pointers)
    return Kernel(name, registers, spills, binary.shared_bytes, loads, stores)


def _number_after(text: str, label: str) -> int:
    found = re.search(rf"{label}:\s*(\d+)", text)
    if not found:
        import triton

        raise RuntimeError(f"kbench finds no {label} in what Triton {triton.__version__} compiled")
    return int(found[1])


def _pointer_names(signature: Mapping[str, Any], with_descriptors: bool) -> list[str]:
    """Returns the names of a kernel's pointer parameters, in order. Without TMA, a tensor descriptor is one."""
    kinds = ("*", "tensordesc") if with_descriptors else ("*",)
    leaves = (leaf for name, kind in signature.items() for leaf in nested.named_leaves(kind, str(name)))
    return [name for name, kind in leaves if kind.startswith(kinds)]
