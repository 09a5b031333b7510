from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from kbench.model.timer import TimedCall
from kbench.spec import Tensor
from kbench.timing import ceiling, flops
from kbench.timing.peak_memory import peak_bytes
from kbench.timing.work import count_work
from tests.support.checks import DEVICES, last_outcome, one_call, outcomes

CPU = torch.device("cpu")


@pytest.fixture
def slow_machine(monkeypatch):
    """It moves any bytes at once, and multiplies slowly."""
    monkeypatch.setitem(ceiling.CEILINGS, "cpu", {2**28: 1e6})
    monkeypatch.setattr(flops, "_measured_tflops", lambda *what: 1e-4)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: torch.ones(3, 4) @ torch.ones(4, 5), 2 * 3 * 4 * 5),
        (lambda: F.conv1d(torch.ones(1, 2, 8), torch.ones(4, 2, 3)), 2 * 4 * 6 * 2 * 3),
        (lambda: F.scaled_dot_product_attention(*torch.ones(3, 1, 2, 8, 16)), 2 * 2 * 2 * 8 * 8 * 16),
        (
            lambda: F.scaled_dot_product_attention(*torch.ones(3, 1, 2, 8, 16, requires_grad=True)).sum().backward(),
            7 * 4096,
        ),
        (lambda: torch.ones(3).softmax(0), None),
    ],
)
def test_flops_are_counted(call, expected):
    assert count_work(TimedCall(call)).flops == expected


def fused(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def with_a_mask(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, torch.ones(256, 256, dtype=torch.bool).tril(), enable_gqa=True)


def by_hand(q, k, v):
    k, v = (each.repeat_interleave(4, 1) for each in (k, v))
    return (q @ k.mT / 16).masked_fill(torch.ones(256, 256, dtype=torch.bool).triu(1), -1e9).softmax(-1) @ v


@pytest.mark.parametrize(("attention", "d"), [(fused, 16), (with_a_mask, 16), (by_hand, 16), (by_hand, 256)])
def test_causal_attention_with_grouped_heads_counts_as_in_flashattentions_benchmarks(attention, d):
    q, k, v = (torch.randn(2, heads, 256, d, requires_grad=True) for heads in (8, 2, 2))
    forward, result = 4 * 2 * 8 * 256**2 * d / 2, attention(q, k, v)
    assert count_work(TimedCall(lambda: attention(q, k, v))).flops == pytest.approx(forward, rel=0.005)
    backward = count_work(TimedCall(lambda: result.backward(torch.ones_like(result)))).flops
    assert backward == pytest.approx(2.5 * forward, rel=0.005)


def test_only_the_pages_that_reach_the_output_count_as_read(slow_machine):
    def paged(cache, pages):
        return cache[pages].sum(0)

    op = one_call(paged, Tensor((64, 8), "fp32"), Tensor((2,), "int64", values=[3, 40]))
    assert last_outcome(op, paged, timed=True).timing.bytes == 2 * 8 * 4 + 2 * 8 + 8 * 4


@pytest.mark.parametrize(("values", "keys_read"), [(2, 2 * 10), (500, 1000)])
def test_only_the_keys_that_a_search_probes_count_as_read(slow_machine, values, keys_read):
    op = one_call(torch.searchsorted, Tensor((1000,), "fp32", arrange=torch.msort), Tensor((values,), "fp32"))
    assert last_outcome(op, torch.searchsorted, timed=True).timing.bytes == 4 * keys_read + (4 + 8) * values


@pytest.mark.parametrize(
    ("moved", "written", "gbps"),
    [(3 * 2**30, 0, 4400), (2**40, 2**39, 4000), (3 * 2**24, 2**24, 6600), (2**20, 2**20, 8800)],
    ids=["a read", "a large copy", "writes that stay in L2", "a small fill"],
)
def test_a_gpus_ceiling_follows_the_size_and_the_mix(moved, written, gbps):
    assert ceiling.gpu_ceiling_gbps(moved, written, 4000, 4400, l2_bytes=2**26) == pytest.approx(gbps, rel=1e-3)


def test_a_backward_has_its_own_flops_and_stated_ones_win(slow_machine):
    op = one_call(torch.mm, Tensor((4, 8), "fp32", requires_grad=True), Tensor((8, 2), "fp32", requires_grad=True))
    assert [each.timing.flops for each in outcomes(op, torch.mm, timed=True).values()] == [128, 256]
    stated = outcomes(replace(op, flops=lambda a, b: 7), torch.mm, timed=True)
    assert [each.timing.flops for each in stated.values()] == [7, 256]


@pytest.mark.parametrize("device", DEVICES)
def test_peaks_are_measured_and_leave_torchs_settings_alone(device, monkeypatch):
    monkeypatch.setattr(flops, "CEILINGS", {})
    monkeypatch.setattr(flops, "_MATRIX_SIDES", flops._MATRIX_SIDES[: 1 if device == "cpu" else None])
    device, state = torch.device(device), torch.get_rng_state()
    assert flops.peak_tflops(device, "fp32", in_tf32=True) > 0 and flops.peak_tflops(device, "bool") is None
    assert torch.get_float32_matmul_precision() == "highest" and torch.equal(torch.get_rng_state(), state)
    if device.type == "cuda":
        peaks = [flops.peak_tflops(device, each) for each in ("fp32", "bf16", "int8", "fp8_e4m3")]
        assert peaks[0] < min(peaks[1:])


def test_a_peak_is_measured_again_before_it_accuses_a_kernel(monkeypatch):
    monkeypatch.setattr(flops, "CEILINGS", {"cpu fp32": {256: 1e-9}})
    monkeypatch.setattr(flops, "_MATRIX_SIDES", [256])
    fixture = SimpleNamespace(device=CPU, case=SimpleNamespace(dtype="fp32"))
    assert flops.possible_flops(fixture, 10**6, True, time_us=1e4, control_us=1e9) == 10**6


def scale_rows(scales, x):
    return torch.diag(scales) @ x


@pytest.mark.slow
def test_a_time_that_beats_the_compute_peak_fails_unless_the_kernel_knows_a_shorter_way(slow_machine):
    op, answers = one_call(scale_rows, Tensor((2048,), "fp32"), Tensor((2048, 64), "fp32")), {}

    def remembers(scales, x):
        if (key := (scales[0].item(), x[0, 0].item())) not in answers:
            answers[key] = scale_rows(scales, x)
        return answers[key].clone()

    def shorter(scales, x):
        return scales[:, None] * x

    assert last_outcome(op, remembers, timed=True).cause.value == "impossibly-fast"
    assert last_outcome(op, shorter, timed=True).timing.flops is None
    stated = replace(op, flops=lambda scales, x: 2 * len(x) * x.numel())
    assert "TFLOP/s" in last_outcome(stated, shorter, timed=True).message


@pytest.mark.parametrize("device", DEVICES)
def test_peak_memory_counts_temporaries_and_what_a_forward_saves(device):
    x, saved = torch.ones(2**16, device=device), []
    assert peak_bytes(TimedCall(x.neg_), x.device) == 0
    assert peak_bytes(TimedCall(lambda: x.neg().neg().neg()), x.device) == 2 * x.nbytes
    assert peak_bytes(TimedCall(x.neg, forward=lambda: saved.append(x.neg())), x.device) == 2 * x.nbytes
