"""The Triton kernels, compiled for real targets with no GPU."""

import importlib.util
import re
from pathlib import Path

import pytest
import torch

from kbench import kernels

from .ahead_of_time import SM_90, compile_launches

pytest.importorskip("triton")

pytestmark = pytest.mark.slow


def compile_for(*operands, **keywords):
    return compile_launches(*operands, **keywords)[-1][:2]


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def global_accesses(compiled):
    return set(re.findall(r"\b(?:ld|st)\.global\S*?((?:\.v\d)?\.b\d+)", compiled.asm["ptx"]))


CALLS = {
    "contiguous": ("flat", lambda: (empty(9000), empty(9000))),
    "scalar": ("flat", lambda: (2, empty(9000))),
    "per-column": ("indexed", lambda: (empty(64, 64), empty(64))),
    "per-row": ("indexed", lambda: (empty(65, 65), empty(65, 1))),
    "misaligned": ("flat", lambda: (empty(90000)[1:], 1)),
    "large-misaligned": ("realigned", lambda: (empty(2**22 + 1)[1:], 1)),
    "large-bytes": ("tiled_bytes", lambda: (square := empty(2048, 2048, dtype=torch.int8), square.t())),
    "large-odd-bytes": ("tiled_realigned", lambda: (square := empty(2049, 2049, dtype=torch.int8), square.t())),
    "all-pairs": ("in_strips", lambda: (empty(1200, 1, 3), empty(1, 1200, 3))),
    "stepped": ("indexed", lambda: (empty(64), empty(128)[::2])),
    "transposed": ("tiled", lambda: (empty(3, 256, 256), empty(3, 256, 256).mT)),
}


EACH_TARGET = pytest.mark.parametrize("target", [SM_90, ("hip", "gfx942", 64)], ids=["sm_90", "gfx942"])


@EACH_TARGET
def test_every_triton_kernel_compiles(monkeypatch, target):
    def name(function, *operands, **keywords):
        return compile_launches(*operands, function=function, target=target, **keywords)[0].compiled.name

    mask, order = torch.ones(64, dtype=torch.bool), torch.arange(64)
    compiled = {
        *(name(kernels.sub, *operands()) for _, operands in CALLS.values()),
        name(kernels.sub_tile, torch.empty(8, 8, dtype=torch.uint64), 1, valid=(4, 4)),
        name(kernels.sub, empty(8, 8, dtype=torch.complex64).t(), 1j),
        name(kernels.add_constant, order.int(), 1),
        name(kernels.is_all_true, mask.repeat(9)),
        name(kernels.is_all_true, mask[::2]),
        name(kernels.is_all_true, mask[0]),
        name(kernels.is_all_true, mask.repeat(1000)),
        name(kernels.searchsorted, empty(64), empty(64)),
    }
    for keys in (64, 10**5):
        launches = compile_launches(empty(keys), empty(2**20), function=kernels.searchsorted, target=target)
        compiled |= {each.compiled.name for each in launches}
    compiled.add(name(kernels.searchsorted, order, 1, sorter=order, right=True, out_int32=True))
    monkeypatch.setattr("kbench.kernels._shared.loop.MAX_INDEX_ELEMENTS", 1)
    compiled.add(name(kernels.searchsorted, empty(64), empty(64)))

    folder = Path(kernels.__file__).parent
    sources, plans = (
        "".join(x.read_text() for x in folder.glob(f"*/triton_{kind}*.py")) for kind in ("device", "plans")
    )
    launched = {name for name in re.findall(r"@triton.jit\ndef (\w+)", sources) if re.search(rf"\b{name},", plans)}
    assert compiled == launched


def test_is_all_true_reads_16_byte_vectors():
    compiled, _ = compile_for(torch.ones(9999, dtype=torch.bool)[1:], function=kernels.is_all_true)
    assert ".v4.b32" in global_accesses(compiled)


@pytest.mark.parametrize("name", CALLS)
def test_each_layout_takes_its_path(name):
    kernel, operands = CALLS[name]
    compiled, _ = compile_for(*operands())
    assert compiled.name == kernel


@pytest.mark.parametrize("name", ["per-column", "transposed", "large-bytes"])
def test_aligned_rows_move_only_in_16_byte_vectors(name):
    assert global_accesses(compile_for(*CALLS[name][1]())[0]) == {".v4.b32"}


def test_lengths_scalars_and_alpha_share_one_vectorised_kernel():
    variants = [
        compile_for(empty(length), other, alpha=alpha)[0]
        for length, other, alpha in [(1, 1, 1), (16, 16, 16), (8192, 0.1, -1), (2**24 + 1, 2**40, 0.3)]
    ]
    assert len({compiled.hash for compiled in variants}) == 1
    assert ".v4.b32" in global_accesses(variants[0])


def test_a_small_input_is_spread_over_many_programs():
    assert [compile_for(empty(length, dtype=torch.int64), 1)[1] for length in (256, 257, 32768)] == [1, 2, 128]


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_all_pairs_need_no_shared_memory(dtype):
    compiled, _ = compile_for(empty(1200, 1, 3, dtype=dtype), empty(1, 1200, 3, dtype=dtype))
    assert (compiled.name, compiled.metadata.shared) == ("in_strips", 0)


def test_a_cache_key_does_not_depend_on_the_kernels_that_ran_before():
    from kbench.kernels._compat.triton_internals import hash_callees_first

    def key_of_the_last(*names):
        spec = importlib.util.find_spec("kbench.kernels.sub.triton_device")
        spec.loader.exec_module(fresh := importlib.util.module_from_spec(spec))
        return [hash_callees_first(getattr(fresh, name)) for name in names][-1]

    assert key_of_the_last("indexed") == key_of_the_last("tiled", "flat", "indexed")
