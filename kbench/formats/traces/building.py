"""Writes the sources in a JSON file to the cache, and imports or compiles them. Triton and nvcc need real files."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from filelock import FileLock

from ...loading.importing import import_file, loading
from ...model.environment import unpacked_dir
from ...model.errors import UsageError
from ...model.outcome import Cause
from ...model.stops import Skipped
from ..problems import digest_of
from .architectures import B200, can_run, target_for, targets_in
from .solutions import TORCH_BINDING, SolutionSpec

_COMPILED_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu")


def import_reference(source: str) -> ModuleType:
    """Imports the source of a definition's reference as a module."""
    name = PurePosixPath(f"reference_{digest_of(_encoded(source))}.py")
    return import_file(_unpack({name: source}, unpacked_dir() / name.stem) / name)


def build(solution: SolutionSpec, folder: Path) -> Callable[..., Any]:
    """Unpacks a solution into `folder`, imports or compiles it, and returns its entry function."""
    if solution.is_native:
        module = _compile(solution, folder)
    else:
        # As a package and from the path as well, since its files may import each other in either way.
        top = _unpack({PurePosixPath("__init__.py"): "", **solution.sources}, folder / f"solution_{folder.name}")
        sys.path.insert(0, str(top))
        module = import_file(top / solution.entry_file)
    if not callable(function := getattr(module, solution.function, None)):
        raise UsageError(f"{solution.entry_file} has no function {solution.function}")
    found: Callable[..., Any] = function
    return found


def _compile(solution: SolutionSpec, folder: Path) -> Any:
    """Compiles and loads a C++ solution for the current GPU, unless its own flags name a target.

    Raises Skipped if it needs another GPU.
    """
    import torch

    load = _build_with_torch if solution.binding == TORCH_BINDING else _build_with_tvm_ffi
    if not solution.uses_cuda or torch.version.hip:
        return load(solution, folder, "")
    major, minor = torch.cuda.get_device_capability()
    gpu, named = 10 * major + minor, targets_in(solution.flags["cuda_cflags"])
    if named and not any(can_run(each, gpu) for each in named):
        raise Skipped(Cause.NEEDS_GPU, f"it is compiled for {named[0]}, and this GPU is sm_{gpu}")
    try:
        return load(solution, folder, "" if named else target_for(gpu))
    except RuntimeError as failure:
        if named or gpu == B200 or "B200" not in solution.hardware:
            raise
        try:
            load(solution, folder, target_for(B200))
        except RuntimeError:
            raise failure from None
    raise Skipped(Cause.NEEDS_GPU, f"it compiles only for the B200 that it names, and this GPU is sm_{gpu}")


def _build_with_torch(solution: SolutionSpec, folder: Path, target: str) -> Any:
    """Builds a solution as a torch extension. `target` is one such as `90a`, or empty to add no flag for it."""
    from torch.utils import cpp_extension

    sources = dict(solution.sources)
    if not any("PYBIND11_MODULE" in each for each in sources.values()):
        sources[PurePosixPath("kbench_binding.h")] = Path(__file__).with_name("binding.h").read_text("utf-8")
        sources[solution.entry_file] += f'\n#define KBENCH_ENTRY {solution.function}\n#include "kbench_binding.h"\n'
    top = _unpack(sources, folder / "sources")
    gencode = [f"-gencode=arch=compute_{target},code=sm_{target}"] if target else []
    with loading(str(solution.entry_file)):
        return cpp_extension.load(
            "solution",
            _files_to_compile(solution, top),
            extra_cflags=solution.flags["cflags"],
            extra_cuda_cflags=[*gencode, *solution.flags["cuda_cflags"]],
            extra_ldflags=_linker_flags(solution),
            extra_include_paths=_include_paths(top),
            with_cuda=solution.uses_cuda,
        )


def _build_with_tvm_ffi(solution: SolutionSpec, folder: Path, target: str) -> Any:
    """Builds a solution as a TVM FFI module. `target` is one such as `90a`, or empty for that library's default."""
    import tvm_ffi.cpp

    top = _unpack(solution.sources, folder / "sources")
    if target:
        os.environ["TVM_FFI_CUDA_ARCH_LIST"] = re.sub(r"\d\D*$", r".\g<0>", target)  # as in 9.0a
    with loading(str(solution.entry_file)):
        return tvm_ffi.cpp.load(
            "solution",
            sources=_files_to_compile(solution, top),
            extra_cflags=solution.flags["cflags"],
            extra_cuda_cflags=solution.flags["cuda_cflags"],
            extra_ldflags=_linker_flags(solution),
            extra_include_paths=_include_paths(top),
            build_directory=str(folder / "build"),
        )


def _linker_flags(solution: SolutionSpec) -> list[str]:
    """Returns a solution's linker flags, plus the driver and cuBLAS if it uses CUDA, as FlashInfer links them."""
    from torch.utils.cpp_extension import CUDA_HOME

    own = solution.flags["ld_flags"]
    if not (solution.uses_cuda and CUDA_HOME):
        return [each for each in own if each != "-lcuda"]
    toolkit = Path(CUDA_HOME, "lib64")
    cublas = ["-lcublas"] if (toolkit / "libcublas.so").exists() else []  # a toolkit may be installed without it
    return [f"-L{toolkit}", f"-L{toolkit / 'stubs'}", *own, "-lcuda", *cublas]


def cutlass_folder() -> Path:
    return Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))  # as in SOL-ExecBench


def _include_paths(top: Path) -> list[str]:
    return [str(top), str(cutlass_folder() / "include"), str(cutlass_folder() / "tools/util/include")]


def _files_to_compile(solution: SolutionSpec, top: Path) -> list[str]:
    return [str(top / each) for each in solution.sources if each.suffix in _COMPILED_SUFFIXES]


def _unpack(sources: Mapping[PurePosixPath, str], top: Path) -> Path:
    """Writes sources below the folder `top`, and returns it. An unchanged file is left alone, to avoid a rebuild."""
    top.mkdir(parents=True, exist_ok=True)
    with FileLock(top.with_suffix(".lock")):
        for path, source in sources.items():
            (file := top / path).parent.mkdir(parents=True, exist_ok=True)
            if not (file.is_file() and file.read_bytes() == _encoded(source)):
                file.write_bytes(_encoded(source))
    return top


def _encoded(source: str) -> bytes:
    return source.encode(errors="replace")
