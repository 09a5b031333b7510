"""The trees, buckets and cells that searchsorted builds when it has many values."""

import itertools

import pytest
import torch

from kbench import kernels
from kbench.kernels._shared.backends import Backends, missing_requirement
from kbench.kernels._shared.sizes import as_sizes
from kbench.kernels.searchsorted import BACKENDS, cuda
from kbench.kernels.searchsorted.arguments import Search

from .conftest import backend_fixture
from .support import DTYPES, INTERPRETING, assert_identical, noise

H200 = cuda.Card(multiprocessors=132, shared_bytes=232448)

backend = backend_fixture(with_cuda=True)


@pytest.fixture
def many(device, monkeypatch, new_plans):
    """Returns a number of values that is large enough for searchsorted to build an index."""
    if INTERPRETING:
        monkeypatch.setattr(BACKENDS.load("interpret"), "MIN_INDEXED_VALUES", 1)
    return 2**20 - 99 if device == "cuda" else 300


def search_plan(rows, length, per_row, dtype=torch.float32, right=False, card=H200):
    sizes = as_sizes((True, right, length, per_row, rows * per_row, rows, rows * length))
    return cuda.plan_for(card, Search(*sizes, has_sorter=False, narrow_out=False), dtype)


def assert_found(sequence, values, backend):
    for right in (False, True):
        found = kernels.searchsorted(sequence, values, right=right, backend=backend)
        assert torch.equal(found, torch.searchsorted(sequence, values, right=right)), (sequence.shape, right)


def with_extremes(x):
    limits = torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)
    extremes = [limits.min, limits.max]
    if x.is_floating_point():
        extremes += [-torch.inf, torch.inf, torch.nan, -0.0]
    return torch.cat([x, x.new_tensor(extremes)])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_lengths_on_each_side_of_a_whole_node_and_level(backend, device, many, dtype):
    lengths = [1, 2, 7, 8, 9, 15, 16, 17, 63, 64, 65, 255, 256, 257, 511, 512, 513, 4095, 4096, 4097]
    deep = [16384, 16385, 25000, 50257, 51000, 2**20, 2**20 + 1, 4 * 10**6 + 1] if device == "cuda" else []
    drawn = with_extremes(noise(many, dtype, device, seed=1))
    for length in [65] if INTERPRETING else lengths + deep:
        sequence = noise(length + 3, dtype, device).sort().values[length % 4 :][:length]
        if length % 2:
            sequence[-1] = torch.inf if dtype.is_floating_point else torch.iinfo(dtype).max
        assert_found(sequence, torch.cat([drawn, sequence]), backend)
        if length > 16384:  # with more values, more keys are kept in shared memory
            assert_found(sequence, drawn.repeat(8), backend)


SPREADS = {
    "long tail": lambda x: x.exp(),
    "few values": lambda x: x.round(),
    "one value": lambda x: x * 0,
    "half zeros": lambda x: x.relu(),
    "two clusters": lambda x: x + 1e6 * x.sign(),
    "far from zero": lambda x: x * 1000 + 2**30,
    "subnormal": lambda x: x * 1e-43,
    "whole range": lambda x: (9 * x).exp().mul(x.sign()).clamp(-3e38, 3e38),
    "infinite ends": lambda x: x.where(x.abs() < 1, x * torch.inf),
}


@pytest.mark.parametrize("spread", SPREADS)
def test_the_spread_of_the_keys_changes_no_answer(backend, device, many, spread):
    for dtype in [torch.float32] if INTERPRETING else [torch.float32, torch.float64, torch.bfloat16, torch.int64]:
        for length in [1000, 90000, 3 * 10**6] if device == "cuda" else [1000, 90000]:
            sequence, values = (SPREADS[spread](noise(n, torch.float64, device, n)).to(dtype) for n in (length, many))
            assert_found(sequence.sort().values, with_extremes(torch.cat([values, -values, sequence[:many]])), backend)


@pytest.mark.parametrize("distinct", [3, 100, 4000, 30000])
def test_runs_of_equal_keys(backend, device, many, distinct):
    for dtype in [torch.float32] if INTERPRETING else [torch.float32, torch.int64]:
        for length in [128256, 3 * 10**6, 12 * 10**6] if device == "cuda" else [20000]:
            keys, values = (noise(n, torch.int64, device, n).remainder(distinct).to(dtype) for n in (length, many))
            assert_found(2 * keys.sort().values, 2 * values, backend)
            assert_found(2 * keys.sort().values, 3 * values - 1, backend)


@pytest.mark.parametrize("length", [31, 32, 33, 1023, 1024, 128256])
def test_a_few_values_get_torchs_answer_in_any_rows(device, length):
    keys, values = noise((4, length), torch.float32, device), noise((4, 50), torch.float32, device, seed=1)
    keys[0], keys[1] = keys[0].sort().values, keys[1].sqrt().sort().values
    assert_found(keys, values, None)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "length", "per_row"), [(3, 9000, 2**20 + 1), (129, 777, 20001), (1100, 1, 2049)])
def test_each_row_gets_its_own_index(rows, length, per_row):
    sequence = (noise((rows, length), torch.float32, "cuda") + noise((rows, 1), torch.float32, "cuda", 2)).sort().values
    sequence[1, length // 2 :] = torch.nan
    assert_found(sequence, noise((rows, per_row), torch.float32, "cuda", seed=1), None)


def test_a_sequence_that_changes_in_place_gets_a_new_index(backend, device, many):
    sequence, values = (
        noise(10**5, torch.float32, device).sort().values,
        noise(many * 32, torch.float32, device, seed=1),
    )
    for change in (lambda: None, lambda: sequence.mul_(2), lambda: sequence[-60000:].fill_(torch.nan)):
        change()
        assert_identical(kernels.searchsorted(sequence, values, backend=backend), torch.searchsorted(sequence, values))


def with_dips(x):
    """A CDF whose steps are near one rounding, and which falls by as much now and then, as a parallel cumsum does."""
    steps = torch.arange(len(x), device=x.device) + (x > 4) * -3
    return 1 + steps * torch.finfo(torch.float32).eps


def with_spikes(x):
    """Runs of equal keys, among which a few keys are far too large."""
    runs = (torch.arange(len(x), device=x.device) // 30).float() / len(x)
    return runs.where(x < 5, runs + 1e-3)


DISORDERS = {
    "dips": with_dips,
    "spikes": with_spikes,
    "random": lambda x: x,
    "falling": lambda x: x.sort(descending=True).values,
}


@pytest.mark.parametrize("disorder", DISORDERS)
@pytest.mark.parametrize("length", [1000, 10**6 + 1, 3 * 10**6])
def test_an_unsorted_sequence_gives_a_crossing_and_under_routing_torchs(backend, device, many, length, disorder):
    for dtype in [torch.float32, torch.float64, torch.float16] if device == "cuda" else [torch.float32]:
        keys = DISORDERS[disorder](noise(length + 1, torch.float32, device)).to(dtype)[1:]
        picks = noise(many if INTERPRETING else 2**19, torch.int64, device, seed=1) % length
        values = torch.cat([keys[picks], keys[picks] * (1 + torch.finfo(dtype).eps)])
        padded = torch.cat([keys.new_tensor([-torch.inf]), keys, keys.new_tensor([torch.inf])])
        for right in (False, True):
            found = kernels.searchsorted(keys, values, right=right, backend=backend)
            before, after = padded[found], padded[found + 1]
            assert ((before <= values) & (values < after) if right else (before < values) & (values <= after)).all()
            with kernels.enable(force=True):
                routed = torch.searchsorted(keys, values, right=right)
            assert torch.equal(routed, torch.searchsorted(keys, values, right=right))


@pytest.mark.parametrize("place", [0, 30, 31, 278, 279, 998])
def test_one_dip_or_nan_anywhere_in_a_short_row_gives_torchs_results(device, many, place):
    keys = torch.arange(1000.0, device=device).repeat(4, 1)
    keys[1, place], keys[2, place + 1], keys[3, place] = 2000, -1, torch.nan
    values = noise((4, many), torch.int64, device).remainder(1001).float()
    assert_found(keys, values, None)
    if not INTERPRETING:
        assert_found(keys[1], values, None)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float64], ids=str)
@pytest.mark.parametrize("card", [H200, cuda.Card(40, 65536)], ids=["H200", "T4"])
def test_every_plan_fits_in_shared_memory(dtype, card):
    for rows, length in itertools.product((1, 8, 1000), (1, 1025, 8192, 25000, 50257, 58000, 2**20, 2**30)):
        for launch in search_plan(rows, length, 2**24, dtype, card=card).launches:
            assert launch.kernel.shared_bytes <= card.shared_bytes


@pytest.mark.parametrize(("rows", "length", "per_row"), [(1, 100, 2**19 - 1), (2**16, 100, 100), (1, 2**30, 2**20)])
def test_few_values_get_no_index(rows, length, per_row):
    assert "search_plainly" in search_plan(rows, length, per_row).launches[0].kernel.name


@pytest.mark.parametrize(("length", "has_cells"), [(10**5, False), (10**6, True), (10**7, True), (3 * 10**7, False)])
def test_half_a_million_values_get_cells_only_where_they_save_more_than_they_cost(length, has_cells):
    assert ("search_cells" in search_plan(1, length, 500_000).launches[-1].kernel.name) == has_cells


@pytest.mark.parametrize(("length", "stride"), [(2**26 - 16, 1), (2**26, 1), (2**27, 1), (2**29, 4), (2**30, 64)])
def test_the_cells_of_a_long_sequence_have_31_bit_codes(length, stride):
    *_, cells, planned_stride = search_plan(1, length, 2**28).launches[0].arguments
    assert planned_stride == stride
    assert 256 * (cells.evaluate() + 1) < 2**31


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cuda", "triton"])
@pytest.mark.parametrize("sizes", [(2**27, 2**25), (7 * 10**7, 2**20)], ids=["overflowing cells", "stride 64"])
def test_a_very_long_sequence(name, sizes):
    generator = torch.Generator("cuda").manual_seed(0)
    keys, values = (torch.randn(n, dtype=torch.float64, device="cuda", generator=generator) for n in sizes)
    assert_found(keys.sort().values, with_extremes(torch.cat([values, keys[: 2**19]])), name)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize(("rows", "length", "per_row"), [(33001, 128, 67), (65537, 1, 33), (5003, 300, 79)])
def test_a_thread_searches_several_short_rows(dtype, rows, length, per_row):
    keys, values = noise((rows, length), dtype, "cuda").sort().values, noise((rows, per_row), dtype, "cuda", seed=1)
    assert_found(keys, values, "cuda")


def test_an_nvrtc_that_fails_leaves_the_default_to_triton(monkeypatch):
    pytest.importorskip("triton")

    def try_out(device):
        raise RuntimeError("unsupported architecture")

    monkeypatch.setattr("kbench.kernels._shared.backends.missing_requirement", lambda name: None)
    monkeypatch.setattr(cuda, "try_out", try_out)
    backends = Backends("kbench.kernels.searchsorted", BACKENDS.names)
    assert backends.name_of(None, torch.device("cuda", 0)) == "triton"
    assert backends.choose("cuda", torch.device("cuda", 0)) is cuda


@pytest.mark.gpu
def test_the_default_on_a_gpu_is_cuda():
    if reason := missing_requirement("cuda"):
        pytest.skip(reason)
    assert BACKENDS.choose(None, torch.device("cuda", 0)) is cuda
