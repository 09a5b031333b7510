"""Builds bypass.cpp against the installed torch. Without it, a call that stays with torch costs a trip to Python."""

import ctypes
import subprocess
from ctypes import c_char_p, c_int64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from .._shared import toolchain
from .._shared.build_cache import cached

_SOURCE, _TORCH = Path(__file__).with_suffix(".cpp"), Path(torch.__file__).parent


@cache
def library() -> Any:
    """None if it cannot be built here."""
    if not (compiler := toolchain.compiler()):
        return None
    identity = [_SOURCE.read_bytes(), torch.__version__, torch.version.git_version, toolchain.compiler_version()]
    try:
        with cached("routing", ".so", [identity, toolchain.cpu_identity()], partial(_build, compiler)) as file:
            loaded = ctypes.CDLL(str(file))
    except (OSError, subprocess.CalledProcessError):
        return None
    loaded.create.argtypes, loaded.create.restype = (c_char_p, c_char_p, c_char_p, c_int64), c_void_p
    loaded.install.argtypes = loaded.take_count.argtypes = loaded.destroy.argtypes = (c_void_p,)
    loaded.take_count.restype = c_int64
    return loaded


def _build(compiler: list[str], folder: Path) -> Path:
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", abi, f"-I{_TORCH / 'include'}", f"-L{_TORCH / 'lib'}"]
    built = folder / "bypass.so"
    command = [*compiler, *flags, str(_SOURCE), "-lc10", "-ltorch_cpu", "-o", str(built)]
    subprocess.run(command, check=True, capture_output=True)
    return built
