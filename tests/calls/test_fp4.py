"""Packed fp4 and e8m0 scales: their encodings, their random and listed values, and what a table may not ask of them."""

import math

import pytest
import torch

from kbench.calls.fp4 import PACKED, packed, unpacked
from kbench.model import dtypes
from kbench.spec import Tensor, between, mask
from tests.calls.test_inputs import drawn
from tests.support.checks import DEVICES

E2M1 = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0]


def as_bytes(tensor):
    return tensor.view(torch.uint8).tolist()


def values_of(tensor):
    return set(unpacked(tensor).float().flatten().tolist())


@pytest.mark.parametrize("device", DEVICES)
def test_every_byte_is_two_values_with_the_low_nibble_first(device):
    every = torch.arange(256, device=device).to(torch.uint8).view(PACKED)
    values = unpacked(every).float()
    assert repr(values.tolist()) == repr([E2M1[code] for byte in range(256) for code in (byte % 16, byte // 16)])
    assert as_bytes(packed(values)) == list(range(256))


@pytest.mark.parametrize(("shape", "wanted"), [((), (2,)), ((0, 3), (0, 6)), ((3, 0), (3, 0)), ((2, 1, 3), (2, 1, 6))])
def test_unpacking_doubles_the_last_dimension(shape, wanted):
    assert unpacked(drawn(shape, "fp4")).shape == wanted


def test_packing_rounds_to_nearest_even_and_saturates():
    given = torch.tensor([0.25, 0.26, 0.75, 1.25, 1.75, 2.5, 2.51, 3.5, 5, 5.01, 99, -math.inf])
    assert unpacked(packed(given)).tolist() == [0, 0.5, 1, 1, 2, 2, 3, 4, 4, 6, 6, -6]
    with pytest.raises(ValueError, match="packs pairs"):
        packed(torch.ones(3))


def test_the_names_of_torch_and_of_other_harnesses_are_understood():
    assert {dtypes.parse(each) for each in (PACKED, "FP4", "e2m1", "float4_e2m1")} == {"fp4_e2m1"}
    assert {dtypes.parse(each) for each in (torch.float8_e8m0fnu, "ue8m0", "fp8_e8m0")} == {"e8m0"}


@pytest.mark.parametrize("device", DEVICES)
def test_random_fp4_has_every_code_in_both_nibbles(device):
    for values in ("normal", "range", "special"):
        pairs = drawn(9999, "fp4", values=values, device=device).view(torch.uint8)
        for codes in (pairs & 15, pairs >> 4):
            assert codes.bincount(minlength=16).min() > 0.025 * len(pairs)
    assert values_of(drawn(999, "fp4", values=between(1, 3), device=device)) == {1, 1.5, 2, 3}
    assert values_of(drawn(999, "fp4", values=mask(), device=device)) == {0, 1}
    assert 1 <= max(values_of(drawn(999, "fp4", scale=0.1, device=device))) <= 1.5


@pytest.mark.parametrize("device", DEVICES)
def test_random_e8m0_is_near_its_scale(device):
    def scales(**options):
        return values_of(drawn(9999, "e8m0", device=device, **options))

    assert scales() == {0.25, 0.5, 1, 2, 4}
    assert scales(scale=2**-6) == scales(scale=0.015) == {2.0**each for each in range(-8, -3)}
    assert scales(values=between(0.4, 2)) == {0.5, 1, 2}
    assert scales(scale=1e60) == {2.0**127}
    assert max(scales(values="small")) < 0.01 < 10 < min(scales(values="large"))
    assert len(set(as_bytes(drawn(9999, "e8m0", values="range", device=device)))) == 256
    assert {0, 127, 254, 255} < set(as_bytes(drawn(999, "e8m0", values="special", device=device)))


def test_given_numbers_are_values_and_uint8_is_bytes():
    assert as_bytes(drawn((2, 1), "fp4", "padded", [[0.5, -6], [-0.0, 3]])) == [[0xF1], [0x58]]
    assert as_bytes(drawn(2, "fp4", values=range(4))) == [0x20, 0x54]
    assert as_bytes(drawn(4, "e8m0", values=[1, 0.25, 2**-127, math.nan])) == [127, 125, 0, 255]
    for dtype in dtypes.MICROSCALING:
        assert as_bytes(drawn(2, dtype, values=torch.tensor([3, 200], dtype=torch.uint8))) == [3, 200]
        assert max(as_bytes(drawn(99, dtype, arrange=lambda t: t.view(torch.uint8) % 4))) == 3
    assert as_bytes(drawn(2, "fp4", arrange=lambda t: torch.full((4,), 2.9))) == [0x55, 0x55]


@pytest.mark.parametrize(
    ("dtype", "options", "words"),
    [
        ("fp4", {"values": [1, 2]}, "two values in each element, so list 4"),
        ("fp4", {"values": [1, 2, 5, 0]}, "no value 5"),
        ("fp4", {"values": "small"}, "cannot hold small values; choose from normal"),
        ("fp4", {"values": between(0, 256)}, "from -6 to 6"),
        ("e8m0", {"values": [127, 128]}, "no value 127; list the powers of two"),
        ("e8m0", {"values": "negative"}, "cannot hold negative values"),
        ("e8m0", {"values": between(120, 127)}, "only positive powers of two"),
        ("e8m0", {"values": between(-1, 1)}, "only positive powers of two"),
        ("e8m0", {"values": mask()}, "only positive powers of two"),
        ("e8m0", {"scale": -1}, "scale must be positive"),
    ],
)
def test_values_that_the_dtype_cannot_hold_are_refused(dtype, options, words):
    with pytest.raises(ValueError, match=words):
        Tensor(2, dtype, **options)
