"""The Triton kernels, compiled for real targets with no GPU."""

import re
from pathlib import Path

import pytest
import torch

from kbench import kernels
from kbench.kernels._shared import shortcuts
from kbench.kernels._shared.backends import Backends

triton = pytest.importorskip("triton")


@pytest.fixture
def compile_for(monkeypatch):
    """Compiles the launch that a call on CPU tensors would make."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    launches = []
    monkeypatch.setattr(Backends, "choose", lambda self, name, device: self.load("triton"))
    monkeypatch.setattr(
        "kbench.kernels._shared.triton_host.launch", lambda *args, **options: launches.append((args, options))
    )

    def compile_call(*operands, target=("cuda", 90, 32), function=kernels.sub, **keywords):
        function(*operands, **keywords)
        shortcuts.forget()
        (kernel, programs, _, leading, fixed), launch = launches.pop()
        args = (*leading, *fixed)
        options = {"num_warps": launch["threads"] // target[2], "enable_fp_fusion": False}
        compiler = make_backend(GPUTarget(*target))
        bound = create_function_from_signature(kernel.signature, kernel.params, compiler)(*args, **options)
        parsed, *source = kernel._pack_args(compiler, options, *bound)
        return triton.compile(ASTSource(kernel, *source), compiler.target, vars(parsed)), programs

    return compile_call


def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)


def global_accesses(compiled):
    return set(re.findall(r"\b(?:ld|st)\.global\S*?((?:\.v\d)?\.b\d+)", compiled.asm["ptx"]))


CALLS = {
    "contiguous": ("flat", lambda: (empty(9000), empty(9000))),
    "scalar": ("flat", lambda: (2, empty(9000))),
    "per-column": ("indexed", lambda: (empty(64, 64), empty(64))),
    "per-row": ("indexed", lambda: (empty(65, 65), empty(65, 1))),
    "misaligned": ("realigned", lambda: (empty(90000)[1:], 1)),
    "stepped": ("indexed", lambda: (empty(64), empty(128)[::2])),
    "transposed": ("tiled", lambda: (empty(3, 64, 64), empty(3, 64, 64).mT)),
}


EACH_TARGET = pytest.mark.parametrize("target", [("cuda", 90, 32), ("hip", "gfx942", 64)], ids=["sm_90", "gfx942"])


@EACH_TARGET
def test_every_triton_kernel_compiles(compile_for, monkeypatch, target):
    def name(function, *operands, **keywords):
        return compile_for(*operands, function=function, target=target, **keywords)[0].name

    mask, order = torch.ones(64, dtype=torch.bool), torch.arange(64)
    compiled = {
        *(name(kernels.sub, *operands()) for _, operands in CALLS.values()),
        name(kernels.sub_tile, torch.empty(8, 8, dtype=torch.uint64), 1, valid=(4, 4)),
        name(kernels.add_constant, order.int(), 1),
        name(kernels.is_all_true, mask),
        name(kernels.is_all_true, mask[::2]),
        name(kernels.searchsorted, empty(64), empty(64)),
        name(kernels.searchsorted, order, 1, sorter=order, right=True, out_int32=True),
    }
    monkeypatch.setattr("kbench.kernels._shared.triton_host.INDEX_LIMIT", 1)
    compiled.add(name(kernels.searchsorted, empty(64), empty(64)))

    sources = [path.read_text() for path in Path(kernels.__file__).parent.glob("[!_]*/triton_device.py")]
    assert compiled == set(re.findall(r"@triton.jit\ndef ([^_]\w+)", "".join(sources)))


def test_is_all_true_reads_16_byte_vectors(compile_for):
    compiled, _ = compile_for(torch.ones(9999, dtype=torch.bool)[1:], function=kernels.is_all_true)
    assert ".v4.b32" in global_accesses(compiled)


@pytest.mark.parametrize("name", CALLS)
def test_each_layout_takes_its_path(compile_for, name):
    kernel, operands = CALLS[name]
    compiled, _ = compile_for(*operands())
    assert compiled.name == kernel


@pytest.mark.parametrize("name", ["per-column", "transposed"])
def test_aligned_rows_move_only_in_16_byte_vectors(compile_for, name):
    assert global_accesses(compile_for(*CALLS[name][1]())[0]) == {".v4.b32"}


def test_lengths_scalars_and_alpha_share_one_vectorised_kernel(compile_for):
    variants = [
        compile_for(empty(length), other, alpha=alpha)[0]
        for length, other, alpha in [(1, 1, 1), (16, 16, 16), (8192, 0.1, -1), (2**20 + 1, 2**40, 0.3)]
    ]
    assert len({compiled.hash for compiled in variants}) == 1
    assert ".v4.b32" in global_accesses(variants[0])


def test_a_small_input_is_one_program(compile_for):
    assert [compile_for(empty(length), 1)[1] for length in (8192, 8193)] == [1, 2]
