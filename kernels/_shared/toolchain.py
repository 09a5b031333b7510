"""The C++ compiler, and the CPU that it builds for."""

import os
import platform
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

from .._compat.torch_version import ROUNDS_FP64_ONCE

# Contraction is off so that the source alone says what is fused. Staging buffers hold any element type.
PORTABLE_FLAGS = (
    "-O3",
    "-fopenmp",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    f"-DKBENCH_ROUNDS_FP64_ONCE={ROUNDS_FP64_ONCE:d}",
)
_X86 = platform.machine() in ("x86_64", "AMD64")
FLAGS = (*PORTABLE_FLAGS, *(("-march=native", "-mprefer-vector-width=512") if _X86 else ("-mcpu=native",)))

_CPU_FIELDS = {"vendor_id", "model name", "model", "flags", "Features", "CPU implementer", "CPU part"}


def compiler() -> list[str] | None:
    """Returns the C++ compiler's command: $CXX, or else the first usual name on PATH. None if there is none."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if found := shutil.which(command[0]):
            return [str(Path(found).absolute()), *command[1:]]
    return None


def problem() -> str | None:
    """Returns why C++20 with OpenMP cannot be built on this machine, or None if it can."""
    command = compiler()
    if command is not None:
        return _probe(tuple(command))
    if chosen := os.environ.get("CXX", "").strip():
        return f"no C++ compiler: CXX is {chosen!r}, which was not found"
    return "no C++ compiler on PATH; install g++ or set CXX"


def compiler_version() -> str:
    command = compiler()
    return _version(*command).partition("\n")[0] if command else ""


def cpu_identity() -> str:
    """Returns the CPU's model and features and the libc version, as a cache key for native builds."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = [platform.processor(), platform.node()]
    else:
        lines = sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS})
    return "\n".join([platform.machine(), *platform.libc_ver(), *lines])


def _version(*command: str) -> str:
    try:
        return subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return ""


@cache
def _probe(command: tuple[str, ...]) -> str | None:
    source = Path(__file__).with_name("toolchain_probe.cpp")
    try:
        answer = subprocess.run(
            [*command, "-std=c++20", *FLAGS, "-fsyntax-only", str(source)],
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        return f"the C++ compiler {command[0]} does not start: {error.strerror}"
    if answer.returncode == 0:
        return None
    errors = [line.partition("error:")[2].strip() for line in answer.stderr.splitlines() if "error:" in line]
    cause = errors[0] if errors else f"exit status {answer.returncode}"
    return f"the C++ compiler {command[0]} cannot build C++20 with OpenMP: {cause}"
