"""C++ and CUDA built on first use by apache-tvm-ffi, and cached safely across processes and machines."""

import hashlib
import os
import platform
import shlex
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import ninja
import tvm_ffi
from filelock import FileLock
from tvm_ffi.cpp import extension

from . import toolchain

INCLUDE = Path(__file__).with_name("include")
_one_build_at_a_time = threading.Lock()  # a build borrows the process's environment


class _Recipe(NamedTuple):
    options: Mapping[str, Any]  # for tvm-ffi's build
    environment: Mapping[str, str]
    identity: Sequence[str]  # whatever else decides the result


def cache_dir() -> Path:
    if chosen := os.environ.get("KBENCH_CACHE_DIR"):
        return Path(chosen).absolute()
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kbench").absolute()
    except RuntimeError:  # no home, as for an id that a container does not know
        return Path(os.devnull, "kbench")


def load_cpp(source: Path) -> tvm_ffi.Function:
    """The function that `source` exports, built for this CPU."""
    options = {"extra_cflags": list(toolchain.FLAGS), "extra_ldflags": ["-fopenmp"]}
    # tvm-ffi's own key leaves out the CPU, so a shared home would serve AVX-512 to an older machine.
    return _load(source, _Recipe(options, {}, [toolchain.cpu_identity()]))


def load_cuda(source: Path, capability: tuple[int, int], **defines: object) -> tvm_ffi.Function:
    """The function that `source` exports, built for one compute capability."""
    home = toolchain.cuda_home()
    if home is None:
        raise RuntimeError(toolchain.cuda_problem())
    libraries = toolchain.cuda_libraries(home)
    options = {
        "backend": "cuda",
        "extra_cuda_cflags": ["-O3", *(f"-D{name}={value}" for name, value in defines.items())],
        "extra_ldflags": [shlex.quote(f"{flag}{libraries}") for flag in ("-L", "-Wl,-rpath,")],
    }
    environment = {"CUDA_HOME": str(home), "TVM_FFI_CUDA_ARCH_LIST": "{}.{}".format(*capability)}
    return _load(source, _Recipe(options, environment, [toolchain.nvcc_version(), *platform.libc_ver()]))


def _load(source: Path, recipe: _Recipe) -> tvm_ffi.Function:
    with _one_build_at_a_time, ExitStack() as stack:
        return tvm_ffi.load_module(_cached_or_built(source, recipe, stack)).get_function("run")


def _cached_or_built(source: Path, recipe: _Recipe, stack: ExitStack) -> Path:
    """A cache that cannot be written costs a build, nothing more."""
    library = cache_dir() / f"{source.parent.name}-{_fingerprint(source, recipe)}.so"
    if _is_whole(library):
        return library
    with suppress(OSError):
        library.parent.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(library.with_suffix(".lock")))
    if _is_whole(library):  # another process built it while we waited
        return library
    built = _build(source, recipe, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kbench-"))))
    try:
        _publish(built, library)
    except OSError:
        return built
    return library


def _with_headers(source: Path) -> list[Path]:
    return [source, *sorted(source.parent.glob("*.h")), *sorted(INCLUDE.glob("*.h"))]


def _fingerprint(source: Path, recipe: _Recipe) -> str:
    texts = [path.read_bytes() for path in _with_headers(source)]
    tools = [toolchain.compiler(), toolchain.compiler_version(), tvm_ffi.__version__]
    return _digest(repr([texts, tools, recipe]).encode())[:20]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_whole(library: Path) -> bool:
    """Loading a cut-off library kills the process, so it is checked first."""
    try:
        return _digest(library.read_bytes()).encode() == library.with_suffix(".sha256").read_bytes()
    except OSError:
        return False


def _publish(built: Path, library: Path) -> None:
    staged = library.with_suffix(f".{os.getpid()}.tmp")
    shutil.copy(built, staged)
    staged.replace(library)
    library.with_suffix(".sha256").write_text(_digest(built.read_bytes()))


def _build(source: Path, recipe: _Recipe, scratch: Path) -> Path:
    for path in _with_headers(source):
        shutil.copyfile(path, scratch / path.name)
    with _build_environment(recipe, scratch):
        sources = [str(scratch / source.name)]
        return Path(extension.build("kernel", sources=sources, build_directory=str(scratch), **recipe.options))


@contextmanager
def _build_environment(recipe: _Recipe, scratch: Path) -> Iterator[None]:
    environment = {
        # The ninja of a venv that is not activated is not on PATH.
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), ninja.BIN_DIR]),
        "CXX": shlex.join(toolchain.compiler() or ["c++"]),
        **recipe.environment,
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
