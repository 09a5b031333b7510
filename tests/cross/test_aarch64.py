"""The C++ kernels, built for aarch64 and run under qemu-user on the case tables."""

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

from kbench import kernels
from kbench.formats.tables import BuiltInTable
from kbench.kernels._shared import fast_path, native, toolchain
from kbench.kernels._shared.plans import flat_words
from kbench.kernels._shared.strides import reach
from kbench.kernels._shared.words import Source
from kbench.model.backends import builtin_tables
from kbench.model.stops import WrongResult
from tests.support.checks import check

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
SOURCES = sorted(Path(kernels.__file__).parent.glob("*/cpu*.cpp"))
MAX_ELEMENTS = 2**19  # past every kernel's threshold for threads

pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason="needs g++-aarch64-linux-gnu and qemu-user"
)


def words(*values):
    return struct.pack(f"<{len(values)}q", *values)


def memory(tensor):
    return tensor.as_strided((reach(tensor.shape, tensor.stride()),), (1,)).view(torch.uint8)


def build(source, folder):
    program = folder / f"{source.parent.name}-{source.stem}"
    flags = ["-std=c++20", "-static", *toolchain.PORTABLE_FLAGS, f"-I{native.INCLUDE}"]
    subprocess.run([COMPILER, *flags, source, Path(__file__).with_name("driver.cpp"), "-o", program], check=True)
    return program


@pytest.fixture(scope="module")
def emulated_calls(tmp_path_factory):
    """Puts an emulated process in the place of each library, and lists the calls that they answer."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        programs = list(pool.map(partial(build, folder=tmp_path_factory.mktemp("aarch64")), SOURCES))
    calls, processes = [], {}

    def remote(kernel, programs, arguments, call):
        process, given = processes[kernel.source], list(flat_words(arguments, call))
        memories = {
            at: memory(call.operands[x.position]).numpy() for at, x in enumerate(given) if x.source is Source.ADDRESS
        }
        process.stdin.write(words(len(given), *(each.value() for each in given), len(memories)))
        process.stdin.write(b"".join(words(at, len(data)) + data.tobytes() for at, data in memories.items()))
        process.stdin.flush()
        written = next(iter(memories.values()))
        assert process.stdout.readinto(written) == len(written)
        calls.append(process)

    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(native.CpuKernel, "launch", remote)
        fast_path.forget()
        for source, program in zip(SOURCES, programs, strict=True):
            process = subprocess.Popen([EMULATOR, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            processes[source] = stack.enter_context(process)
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
