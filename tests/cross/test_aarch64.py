"""The C++ kernels, built for aarch64 and run under qemu-user on the case tables."""

import importlib
import os
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import torch
import tvm_ffi
from tvm_ffi import libinfo

from kbench import kernels
from kbench.kernels._shared import native, shortcuts, toolchain
from kbench.kernels._shared.strides import reach
from kbench.model.builtin import builtin_tables
from kbench.model.stops import WrongResult
from kbench.sources.tables import BuiltInTable
from tests.support.checks import check

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
SOURCES = sorted(Path(kernels.__file__).parent.glob("*/cpu.cpp"))
MAX_ELEMENTS = 2**19  # past every kernel's threshold for threads

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason="needs g++-aarch64-linux-gnu and qemu-user"
)

NONE, INT, FLOAT, DTYPE, TENSOR, SHAPE = 0, 1, 3, 5, 7, 69  # tvm-ffi's type indices


def words(*values):
    return struct.pack(f"<{len(values)}q", *values)


def dtype_word(dtype):
    dtype = torch.uint8 if dtype is torch.bool else dtype
    code = 4 if dtype is torch.bfloat16 else 2 if dtype.is_floating_point else 0 if dtype.is_signed else 1
    return code | 8 * dtype.itemsize << 8 | 1 << 16


def memory(tensor):
    return tensor.as_strided((reach(tensor.shape, tensor.stride()),), (1,)).view(torch.uint8)


def encode(value):
    if isinstance(value, torch.Tensor):
        data = memory(value).numpy().tobytes()
        return words(TENSOR, dtype_word(value.dtype), value.dim(), *value.shape, *value.stride(), len(data)) + data
    if isinstance(value, tvm_ffi.Shape):
        return words(SHAPE, len(value), *value)
    if isinstance(value, tvm_ffi.dtype):
        return words(DTYPE, dtype_word(getattr(torch, value)))
    if isinstance(value, float):
        return words(FLOAT) + struct.pack("<d", value)
    return words(NONE, 0) if value is None else words(INT, value)


def build(source, folder):
    includes = [native.INCLUDE, libinfo.find_include_path(), libinfo.find_dlpack_include_path()]
    program = folder / source.parent.name
    flags = ["-std=c++20", "-static", *toolchain.PORTABLE_FLAGS, *(f"-I{path}" for path in includes)]
    subprocess.run([COMPILER, *flags, source, Path(__file__).with_name("driver.cpp"), "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def emulated_calls(tmp_path_factory):
    """Puts an emulated process in the place of each library, and lists the calls that they answer."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        programs = list(pool.map(partial(build, folder=tmp_path_factory.mktemp("aarch64")), SOURCES))
    calls = []

    def remote(process, *arguments):
        out = next(each for each in arguments if isinstance(each, torch.Tensor))
        process.stdin.write(words(len(arguments)) + b"".join(map(encode, arguments)))
        process.stdin.flush()
        written = memory(out).numpy()
        assert process.stdout.readinto(written) == len(written)
        calls.append(process)

    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        shortcuts.forget()
        stack.callback(shortcuts.forget)
        for program in programs:
            process = subprocess.Popen([EMULATOR, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            function = partial(remote, stack.enter_context(process))
            module = importlib.import_module(f"kbench.kernels.{program.name}.cpu")
            patch.setattr(module, "library", lambda function=function: function)
        yield calls


@pytest.mark.slow
@pytest.mark.parametrize("name", builtin_tables())
def test_the_table_passes(emulated_calls, name):
    op = BuiltInTable(name).load()
    cases = [case for case in op.cases().values() if case.elements <= MAX_ELEMENTS and case.in_suite("full", "cpu")]
    emulated_calls.clear()
    for case in cases:
        try:
            check(op, case, partial(op.kernel, backend="cpu"), strict=True, guards=False)
        except WrongResult as wrong:
            pytest.fail(f"{case.id}: {wrong}")
    assert len(emulated_calls) > len(cases) / 2
