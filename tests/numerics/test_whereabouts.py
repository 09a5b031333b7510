"""A failure says where its wrong elements lie."""

import numpy as np
import pytest
import torch

from kbench.model.detail import describe
from kbench.model.outcome import Cause, Outcome
from kbench.numerics.whereabouts import summarise


def words(mask):
    said = describe(Outcome(Cause.WRONG_VALUES, elements=summarise(mask, mask, mask)))
    return "".join(each for each in said.split("; ") if each.startswith("only"))


@pytest.mark.parametrize(
    ("shape", "wrong", "expected"),
    [
        ((100, 64), np.s_[96:], "only rows 96 and up (the last 4)"),
        ((100, 67), np.s_[:, 64:], "only the last 3 columns (64 and up)"),
        ((2, 8, 16, 32), np.s_[:, 7], "only head 7 of dimension 1"),
        ((8, 16, 32), np.s_[3], "only index 3 of dimension 0"),
        ((100, 64), np.s_[32:64, :1], "only rows 32 to 63, and only column 0"),
        ((100, 64), np.s_[:, 1::2], "only columns 1, 3 and so on in steps of 2"),
        ((100, 64), np.s_[-1], "only row 99 (the last)"),
        ((1027,), np.s_[1024:], "only the last 3 elements (1,024 and up)"),
        ((100, 64), np.s_[:], ""),
        ((100, 64), np.s_[5, 7], ""),
        ((), np.s_[...], ""),
    ],
)
def test_a_pattern_is_put_in_words(shape, wrong, expected):
    mask = torch.zeros(shape, dtype=torch.bool)
    mask[wrong] = True
    assert words(mask) == expected


def test_scattered_faults_have_no_pattern():
    generator = torch.Generator().manual_seed(0)
    masks = [torch.rand(4, 33, 65, generator=generator) < share for share in (0.001, 0.003, 0.02, 0.5) * 25]
    assert [said for each in masks if each.any() and (said := words(each))] == []
