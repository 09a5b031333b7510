"""Compiles C++ for this machine on first use, and loads it."""

import ctypes
import os
import subprocess
import sysconfig
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import toolchain
from .build_cache import cached
from .plans import Call, Entry, flat_words

INCLUDE = Path(__file__).with_name("include")
_TORCH = Path(torch.__file__).parent
_SIGNED, _UNSIGNED, _FLOAT, _BFLOAT = range(4)  # the kinds of dtype in include/elements.h


class BuildError(RuntimeError):
    pass


class CpuKernel(NamedTuple):
    """A CPU kernel: a C++ file that exports `run` through `KBENCH_EXPORT` of include/words.h."""

    source: Path

    def launch(self, programs: int, arguments: Sequence[Any], call: Call) -> Entry | None:
        function, words = self.load(), list(flat_words(arguments, call))
        if error := function((ctypes.c_int64 * len(words))(*(x.value() for x in words)), torch.get_num_threads()):
            raise RuntimeError(error.decode())
        return Entry(ctypes.cast(function, ctypes.c_void_p).value or 0, words)

    def load(self) -> Any:
        return _kernel(self.source)


def dtype_word(dtype: torch.dtype) -> int:
    """Encodes a dtype's kind and size as include/elements.h reads them."""
    if dtype.is_floating_point:
        kind = _BFLOAT if dtype is torch.bfloat16 else _FLOAT
    else:
        kind = _SIGNED if dtype.is_signed else _UNSIGNED
    return kind << 8 | dtype.itemsize


def load(source: Path, flags: Sequence[str], libraries: Sequence[str] = ()) -> ctypes.CDLL:
    """Builds a C++ file as a shared library, or takes it from the cache, and loads it."""
    headers = [*sorted(source.parent.glob("*.h")), *sorted(INCLUDE.rglob("*.h"))]
    texts = [path.read_bytes() for path in (source, *headers)]
    tools = [toolchain.compiler(), toolchain.compiler_version(), flags, libraries]
    build = partial(_build, source, flags, libraries)
    with cached(source.parent.name, ".so", [texts, tools, toolchain.cpu_identity()], build) as library:
        return ctypes.CDLL(str(library))


def load_against_torch(source: Path, *flags: str) -> ctypes.CDLL | None:
    """Builds and loads a library that links against torch. Returns None if it cannot, as each is optional."""
    build = f"-DKBENCH_TORCH_BUILD={torch.__version__}:{torch.version.git_version}:{sysconfig.get_config_var('SOABI')}"
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"
    folders = f"-I{_TORCH / 'include'}", f"-I{sysconfig.get_path('include')}", f"-L{_TORCH / 'lib'}"
    options = "-O2", "-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS", "-fvisibility=hidden", build, abi, *folders, *flags
    try:
        return load(source, options, ["-lc10", "-ltorch_cpu", "-ltorch_python"]) if toolchain.compiler() else None
    except (OSError, BuildError):
        return None


@cache
def _kernel(source: Path) -> Any:
    function = load(source, toolchain.FLAGS).run
    function.restype = ctypes.c_char_p
    return function


def _build(source: Path, flags: Sequence[str], libraries: Sequence[str], folder: Path) -> Path:
    built, options = folder / "built.so", ["-std=c++20", "-shared", "-fPIC", f"-I{INCLUDE}", *flags]
    command = [*(toolchain.compiler() or ["c++"]), *options, str(source), *libraries, "-o", str(built)]
    done = subprocess.run(
        command, env={**os.environ, "TMPDIR": str(folder)}, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise BuildError(f"cannot compile {source}:\n{done.stderr}")
    return built
