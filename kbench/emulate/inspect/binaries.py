"""Reads a kernel's figures from the files that Triton compiled."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import triton

from ...model import nested
from ...results.kernels import Kernel
from .accesses import in_llvm, in_ptx


def describe(name: str, files: Mapping[str, Path], signature: Mapping[str, Any], shared: int) -> Kernel:
    """`files` are by their suffix."""
    if "cubin" in files:
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", files["cubin"]]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        usage = usage.partition(f"Function {name}:")[2]
        registers, spills = _figure(usage, "REG"), _figure(usage, "STACK")
        ptx = files["ptx"].read_text()
        loads, stores = in_ptx(ptx, _pointers(signature, descriptors_too=".b8 " + name + "_param" not in ptx))
    else:
        assembly = files["amdgcn"].read_text()
        registers, spills = _figure(assembly, r"\.vgpr_count"), _figure(assembly, r"\.private_segment_fixed_size")
        loads, stores = in_llvm(files["llir"].read_text(), _pointers(signature, descriptors_too=True))
    return Kernel(name, registers, spills, shared, loads, stores)


def _figure(text: str, label: str) -> int:
    found = re.search(rf"{label}:\s*(\d+)", text)
    if not found:
        raise RuntimeError(f"kbench finds no {label} in what Triton {triton.__version__} compiled")
    return int(found[1])


def _pointers(signature: Mapping[str, Any], descriptors_too: bool) -> list[str]:
    """The names of the kernel's pointer parameters, in order. Without TMA, a tensor descriptor becomes one."""
    kinds = ("*", "tensordesc") if descriptors_too else ("*",)
    leaves = (leaf for name, kind in signature.items() for leaf in nested.named_leaves(kind, str(name)))
    return [name for name, kind in leaves if kind.startswith(kinds)]
