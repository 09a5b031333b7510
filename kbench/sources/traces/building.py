"""Turns the source in a JSON file into a function. Triton and the compilers need it in real files."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from filelock import FileLock

from ...model.caches import unpacked_dir
from ...model.errors import UsageError
from ..importing import import_file, loading
from ..problems import digest_of
from .solutions import TORCH, Submission

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu")


def import_reference(source: str) -> ModuleType:
    name = PurePosixPath(f"reference_{digest_of(_encoded(source))}.py")
    return import_file(_unpack({name: source}, unpacked_dir() / name.stem) / name)


def build(solution: Submission, folder: Path) -> Callable[..., Any]:
    if solution.is_native:
        module = (_with_torch if solution.binding == TORCH else _with_tvm_ffi)(solution, folder)
    else:
        # As a package and from the path as well, since its files may import each other in either way.
        top = _unpack({PurePosixPath("__init__.py"): "", **solution.sources}, folder / f"solution_{folder.name}")
        sys.path.insert(0, str(top))
        module = import_file(top / solution.entry_file)
    if not callable(function := getattr(module, solution.function, None)):
        raise UsageError(f"{solution.entry_file} has no function {solution.function}")
    found: Callable[..., Any] = function
    return found


def _with_torch(solution: Submission, folder: Path) -> Any:
    from torch.utils import cpp_extension

    sources = dict(solution.sources)
    if not any("PYBIND11_MODULE" in each for each in sources.values()):
        sources[PurePosixPath("kbench_binding.h")] = Path(__file__).with_name("binding.h").read_text("utf-8")
        sources[solution.entry_file] += f'\n#define KBENCH_ENTRY {solution.function}\n#include "kbench_binding.h"\n'
    top, linked = _unpack(sources, folder / "sources"), solution.flags["ld_flags"]
    if solution.uses_cuda:
        linked = [f"-L{cpp_extension.CUDA_HOME}/lib64/stubs", *linked, *["-lcublas"] * ("cublas" in solution.languages)]
    else:
        linked = [each for each in linked if each != "-lcuda"]
    with loading(str(solution.entry_file)):
        return cpp_extension.load(
            "solution",
            _to_compile(solution, top),
            extra_cflags=solution.flags["cflags"],
            extra_cuda_cflags=solution.flags["cuda_cflags"],
            extra_ldflags=linked,
            extra_include_paths=[str(top)],
            with_cuda=solution.uses_cuda,
        )


def _with_tvm_ffi(solution: Submission, folder: Path) -> Any:
    import tvm_ffi.cpp

    top = _unpack(solution.sources, folder / "sources")
    with loading(str(solution.entry_file)):
        return tvm_ffi.cpp.load(
            "solution",
            sources=_to_compile(solution, top),
            extra_cflags=solution.flags["cflags"],
            extra_cuda_cflags=solution.flags["cuda_cflags"],
            extra_ldflags=solution.flags["ld_flags"],
            extra_include_paths=[str(top)],
            build_directory=str(folder / "build"),
        )


def _to_compile(solution: Submission, top: Path) -> list[str]:
    return [str(top / each) for each in solution.sources if each.suffix in _COMPILED]


def _unpack(sources: Mapping[PurePosixPath, str], top: Path) -> Path:
    """A file that is there already keeps its date, so that nothing is built again."""
    top.mkdir(parents=True, exist_ok=True)
    with FileLock(top.with_suffix(".lock")):
        for path, source in sources.items():
            (file := top / path).parent.mkdir(parents=True, exist_ok=True)
            if not (file.is_file() and file.read_bytes() == _encoded(source)):
                file.write_bytes(_encoded(source))
    return top


def _encoded(source: str) -> bytes:
    return source.encode(errors="replace")
