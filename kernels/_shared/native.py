"""C++ built for this CPU on first use, by apache-tvm-ffi."""

import os
import shlex
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ninja
import tvm_ffi
from tvm_ffi.cpp import extension

from . import toolchain
from .build_cache import cached

INCLUDE = Path(__file__).with_name("include")
_one_build_at_a_time = threading.Lock()  # a build borrows the process's environment


def load_cpp(source: Path) -> tvm_ffi.Function:
    """The function that `source` exports."""
    texts = [path.read_bytes() for path in _with_headers(source)]
    tools = [toolchain.compiler(), toolchain.compiler_version(), toolchain.FLAGS, tvm_ffi.__version__]
    # tvm-ffi's own key leaves out the CPU, so a shared home would serve AVX-512 to an older machine.
    identity = [texts, tools, toolchain.cpu_identity()]
    with _one_build_at_a_time, cached(source.parent.name, ".so", identity, partial(_build, source)) as library:
        return tvm_ffi.load_module(library).get_function("run")


def _with_headers(source: Path) -> list[Path]:
    return [source, *sorted(source.parent.glob("*.h")), *sorted(INCLUDE.glob("*.h"))]


def _build(source: Path, scratch: Path) -> Path:
    for path in _with_headers(source):
        shutil.copyfile(path, scratch / path.name)
    with _build_environment(scratch):
        sources = [str(scratch / source.name)]
        flags: dict[str, Any] = {"extra_cflags": list(toolchain.FLAGS), "extra_ldflags": ["-fopenmp"]}
        return Path(extension.build("kernel", sources=sources, build_directory=str(scratch), **flags))


@contextmanager
def _build_environment(scratch: Path) -> Iterator[None]:
    environment = {
        # The ninja of a venv that is not activated is not on PATH.
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), ninja.BIN_DIR]),
        "CXX": shlex.join(toolchain.compiler() or ["c++"]),
    }
    with ExitStack() as stack:
        for name, value in environment.items():
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        # tvm-ffi does not quote its own paths, so an install under "My Project" is reached through links.
        for finder in ("find_include_path", "find_dlpack_include_path", "find_libtvm_ffi"):
            found = Path(getattr(extension, finder)())
            if shlex.quote(str(found)) != str(found):
                (scratch / finder).symlink_to(found.parent)
                linked = str(scratch / finder / found.name)
                stack.enter_context(mock.patch.object(extension, finder, return_value=linked))
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
