"""CUDA C++ compiled by NVRTC, which comes with torch's CUDA wheels. It needs no toolkit."""

import json
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from .build_cache import cached

_OPTIONS = ("--std=c++17", "--device-as-default-execution-space")  # older releases need the second for a lambda


class Binary(NamedTuple):
    """A cubin and the names of its kernels."""

    code: bytes
    symbols: dict[str, str]  # each kernel's mangled name, by its name in C++


@cache
def version() -> str | None:
    try:
        return "{}.{}".format(*_call("nvrtcVersion"))
    except (ImportError, RuntimeError, OSError):
        return None


def problem() -> str | None:
    """Returns why NVRTC cannot be used here, or None if it can."""
    return None if version() else "no NVRTC: pip install cuda-bindings nvidia-cuda-nvrtc, for the CUDA of your torch"


def build(source: Path, kernels: Sequence[str], capability: tuple[int, int]) -> Binary:
    """Compiles the named kernels of a file, such as `add<float>`, to a cubin, or takes that from the cache."""
    text, options = source.read_bytes(), [*_OPTIONS, "--gpu-architecture=sm_{}{}".format(*capability)]
    headers = {each.name.encode(): each.read_bytes() for each in sorted(source.parent.glob("*.cuh"))}
    compile_in = partial(_compile, source, text, headers, kernels, options)
    with cached(source.parent.name, ".cubin", [text, headers, kernels, options, version()], compile_in) as file:
        symbols, _, code = file.read_bytes().partition(b"\n")
    return Binary(code, json.loads(symbols))


def _compile(
    source: Path, text: bytes, headers: dict[bytes, bytes], kernels: Sequence[str], options: Sequence[str], folder: Path
) -> Path:
    """Runs NVRTC, and returns a file with the kernels' symbols as one line of JSON, followed by the cubin."""
    (program,) = _call("nvrtcCreateProgram", text, source.name.encode(), len(headers), [*headers.values()], [*headers])
    try:
        for name in kernels:
            _call("nvrtcAddNameExpression", program, name.encode())
        try:
            _call("nvrtcCompileProgram", program, len(options), [each.encode() for each in options])
        except RuntimeError:
            log = _read("nvrtcGetProgramLog", program).rstrip(b"\0").decode(errors="replace")
            raise RuntimeError(f"NVRTC cannot compile {source}:\n{log}") from None
        symbols = {name: _call("nvrtcGetLoweredName", program, name.encode())[0].decode() for name in kernels}
        (built := folder / "kernels").write_bytes(
            json.dumps(symbols).encode() + b"\n" + _read("nvrtcGetCUBIN", program)
        )
    finally:
        _call("nvrtcDestroyProgram", program)
    return built


def _read(getter: str, program: Any) -> bytes:
    content = bytearray(*_call(f"{getter}Size", program))
    _call(getter, program, content)
    return bytes(content)


def _call(function: str, *arguments: Any) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, function)(*arguments)
    if status:
        raise RuntimeError(f"{function} failed: {status.name}")
    return list(results)
