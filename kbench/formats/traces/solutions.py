"""Reads a solution's JSON file: its sources, and how they are built and called."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .documents import Field, read_json

PYTHON_LANGUAGES = ("python", "pytorch", "triton", "tilelang", "cute_dsl", "cutile", "cudnn_frontend")
NATIVE_LANGUAGES = ("cpp", "cuda", "cuda_cpp", "cublas", "cudnn", "cutlass")
TORCH_BINDING = "torch"
TVM_FFI_BINDING = "tvm-ffi"

_MAX_FILE_NAME_BYTES = 255  # NAME_MAX on Linux
# SOL-ExecBench's, for a field that `compile_options` leaves out. Without that object, it adds no flag at all.
_DEFAULT_FLAGS = {"cflags": [], "cuda_cflags": ["-O3", "--use_fast_math"], "ld_flags": ["-lcuda"]}


@dataclass(frozen=True)
class SolutionSpec:
    """The validated content of a solution's JSON file."""

    languages: list[str]
    sources: Mapping[PurePosixPath, str]
    entry_file: PurePosixPath
    function: str
    passes_outputs: bool  # destination-passing style
    binding: str
    flags: Mapping[str, list[str]]
    hardware: list[str]  # that it is written for, in upper case
    is_sol_execbench: bool  # or else FlashInfer's

    @property
    def is_native(self) -> bool:
        """Whether the solution is in C++ or CUDA, and so has to be compiled."""
        return any(each in NATIVE_LANGUAGES for each in self.languages)

    @property
    def uses_cuda(self) -> bool:
        has_cuda_file = any(each.suffix == ".cu" for each in self.sources)
        return self.is_native and (self.languages != ["cpp"] or has_cuda_file)


def read_solution(file: Path) -> SolutionSpec:
    """Reads and validates a solution. Raises UsageError with the file and the field if it is malformed.

    SOL-ExecBench lists `languages` and binds with torch by default. FlashInfer names one `language`, and uses TVM FFI.
    """
    whole = read_json(file)
    spec, sources = whole.required("spec"), _sources(whole.required("sources"))
    is_flashinfers = "languages" not in spec.of(dict) and "language" in spec.of(dict)
    languages = [spec.get("language").of(str)] if is_flashinfers else spec.required("languages").texts()
    if not languages:
        spec.get("languages").fail("is empty")
    entry = spec.required("entry_point")
    entry_file, _, function = entry.of(str).rpartition("::")
    if not (entry_file and function.isidentifier()):
        entry.fail(f"must be FILE::FUNCTION, not {entry.value[:80]!r}")
    if PurePosixPath(entry_file) not in sources:
        entry.fail(f"names {entry_file[:80]!r}, which is not among the sources")
    options, has_options = spec.get("compile_options", {}), spec.get("compile_options").value is not None
    whole.required("definition").of(str)  # only validated here; pairing.py reads it, from broken files too
    return SolutionSpec(
        languages=[each.lower() for each in languages],
        sources=sources,
        entry_file=PurePosixPath(entry_file),
        function=function,
        passes_outputs=spec.get("destination_passing_style", True).of(bool),
        binding=spec.get("binding", TVM_FFI_BINDING if is_flashinfers else TORCH_BINDING).of(str),
        flags={name: options.get(name, each if has_options else []).texts() for name, each in _DEFAULT_FLAGS.items()},
        hardware=[each.upper() for each in spec.get("target_hardware", []).texts()],
        is_sol_execbench=not is_flashinfers,
    )


def _sources(listed: Field) -> dict[PurePosixPath, str]:
    """Returns a solution's sources by path. Raises UsageError for a path that is taken or leads out of its folder."""
    found: dict[PurePosixPath, str] = {}
    for each in listed.items():
        given = each.required("path")
        path = PurePosixPath(text := given.of(str))
        if path.is_absolute() or ".." in path.parts or not path.parts:
            given.fail(f"must lead to a file inside the solution's folder, unlike {text[:80]!r}")
        if not text.isprintable() or "\\" in text or max(len(x.encode()) for x in path.parts) > _MAX_FILE_NAME_BYTES:
            given.fail(f"is no name for a file: {text[:80]!r}")
        if any(path.is_relative_to(other) or other.is_relative_to(path) for other in found):
            given.fail(f"is taken by an earlier source: {text[:80]!r}")
        found[path] = each.required("content").of(str)
    return found
