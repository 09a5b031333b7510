"""C++ built on first use by apache-tvm-ffi, and cached safely across processes and machines."""

import hashlib
import os
import shlex
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import ninja
import tvm_ffi
from filelock import FileLock
from tvm_ffi.cpp import extension

from . import toolchain

_INCLUDE = Path(__file__).with_name("include")
_one_build_at_a_time = threading.Lock()  # a build borrows the process's environment


def cache_dir() -> Path:
    if chosen := os.environ.get("KBENCH_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kbench").absolute()


def load(name: str, source: Path) -> tvm_ffi.Module:
    """The library built from `source`. A cache that cannot be written costs a build, nothing more."""
    with _one_build_at_a_time, ExitStack() as stack:
        library = cache_dir() / f"{name}-{_fingerprint(source)}.so"
        if _is_whole(library):
            return tvm_ffi.load_module(library)
        with suppress(OSError):
            library.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(library.with_suffix(".lock")))
        if _is_whole(library):  # another process built it while we waited
            return tvm_ffi.load_module(library)
        built = _build(name, source, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kbench-"))))
        try:
            _publish(built, library)
        except OSError:
            return tvm_ffi.load_module(built)
        return tvm_ffi.load_module(library)


def _fingerprint(source: Path) -> str:
    """tvm-ffi's own key leaves out the CPU, so a shared home would serve AVX-512 to an older machine."""
    parts = [
        *(path.read_text() for path in [source, *sorted(_INCLUDE.glob("*.h"))]),
        *(toolchain.compiler() or []),
        toolchain.compiler_version(),
        *toolchain.FLAGS,
        toolchain.cpu_identity(),
        tvm_ffi.__version__,
    ]
    return _digest("\0".join(parts).encode())[:20]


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


def _build(name: str, source: Path, scratch: Path) -> Path:
    shutil.copytree(_INCLUDE, scratch, dirs_exist_ok=True, copy_function=shutil.copyfile)
    scratch.chmod(0o700)  # copytree also copied the mode of what may be a read-only install
    with _build_environment(scratch):
        return Path(
            extension.build(
                name,
                sources=[str(shutil.copyfile(source, scratch / source.name))],
                extra_cflags=list(toolchain.FLAGS),
                extra_ldflags=["-fopenmp"],
                build_directory=str(scratch),
            )
        )


@contextmanager
def _build_environment(scratch: Path) -> Iterator[None]:
    environment = {
        # The ninja of a venv that is not activated is not on PATH.
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), ninja.BIN_DIR]),
        "CXX": shlex.join(toolchain.compiler() or ["c++"]),
    }
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, environment))
        # tvm-ffi does not quote its own paths, so an install under "My Project" is reached through links.
        for finder in ("find_include_path", "find_dlpack_include_path", "find_libtvm_ffi"):
            found = Path(getattr(extension, finder)())
            if shlex.quote(str(found)) != str(found):
                (scratch / finder).symlink_to(found.parent)
                linked = str(scratch / finder / found.name)
                stack.enter_context(mock.patch.object(extension, finder, return_value=linked))
        yield
