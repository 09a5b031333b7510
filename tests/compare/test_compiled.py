"""`kbench compare` on two inspections."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from kbench.model.targets import Kernel
from kbench.results.kernels import format_kernels, parse_kernels
from kbench.results.schema import Row
from tests.support import runs

FLAT = Kernel("flat", 32, 0, 0, {"a": 16, "b": 16, "scale": 4}, {"out": 16})
SPILLS = FLAT._replace(spills=8)


def row(*kernels, **columns):
    facts = {"target": "sm_90", "triton": "3.6.0", "selection": '{"target":"sm_90"}', "suite": "default"}
    return Row(op="sub", case="c", backend="triton", kernels=format_kernels(kernels), **{**facts, **columns})


def candidate(kernel, block):
    return kernel._replace(name=f"flat[BLOCK={block}]")


@pytest.mark.parametrize(
    ("base", "new", "verdict", "reason"),
    [
        ([FLAT], [FLAT], "same", ""),
        ([FLAT], [FLAT._replace(loads={"a": 16, "b": 2})], "regressed", "flat: loads of b narrowed from 16 to 2 bytes"),
        ([FLAT], [FLAT._replace(stores={"out": 8})], "regressed", "stores of out narrowed from 16 to 8"),
        ([FLAT], [FLAT._replace(stores={"result": 8})], "regressed", "stores of result narrowed"),
        ([FLAT], [FLAT._replace(stores={"result": 16})], "same", ""),
        ([FLAT], [FLAT._replace(loads={**FLAT.loads, "bias": 2})], "same", ""),
        ([FLAT], [SPILLS], "regressed", "flat: spills from 0 to 8 bytes"),
        ([SPILLS], [SPILLS._replace(spills=16)], "regressed", "spills from 8 to 16"),
        ([SPILLS], [SPILLS], "same", ""),
        ([SPILLS], [FLAT], "improved", "spills from 8 to 0"),
        ([SPILLS], [FLAT._replace(stores={"out": 2})], "regressed", "narrowed"),
        ([FLAT], [FLAT._replace(registers=64, shared=1024)], "same", "registers from 32 to 64, shared memory from 0"),
        ([FLAT], [FLAT._replace(name="other")], "same", "other in the place of flat"),
        ([FLAT], [FLAT._replace(name="other", stores={"out": 2})], "regressed", "other in the place of flat: stores"),
        ([FLAT], [FLAT, SPILLS._replace(name="second")], "regressed", "second: newly launched, and spills 8"),
        ([FLAT, FLAT], [FLAT, SPILLS], "regressed", "flat#2: spills"),
        ([candidate(FLAT, 1)], [candidate(FLAT, 1), candidate(SPILLS, 2)], "same", "newly launched"),
        ([FLAT], [candidate(FLAT, 1), candidate(SPILLS, 2)], "same", "flat[...] in the place of flat"),
        ([FLAT], [candidate(SPILLS, 1), candidate(SPILLS, 2)], "regressed", "spills from 0 to 8"),
    ],
)
def test_verdict(base, new, verdict, reason):
    comparison = runs.judged([row(*base)], [row(*new)])
    (entry,) = comparison.entries
    assert (entry.verdict.value, comparison.fails) == (verdict, verdict == "regressed")
    assert reason in entry.reason
    assert bool(reason) == bool(entry.reason)


@pytest.mark.parametrize("status", ["error", "skip"])
def test_a_kernel_that_no_longer_compiles_or_launches_fails(status):
    assert runs.judged([row(FLAT)], [row(status=status)]).fails


def test_the_cell_comes_back_as_it_went():
    kernels = (FLAT, Kernel("k[A=1,warps=4]", 8, 0, 0, {}, {"out[0]": 1, "?": 2}), Kernel("nothing", 4, 0, 0, {}, {}))
    assert parse_kernels(format_kernels(kernels)) == kernels
    assert parse_kernels(format_kernels([FLAT]) + " occupancy=3") == (FLAT,)


def test_another_triton_is_named_in_every_format(kbench):
    runs.save(Path("a.csv"), [row(FLAT)])
    runs.save(Path("b.csv"), [row(SPILLS, triton="3.9.0")])
    for format_ in ("table", "markdown", "junit", "json"):
        status, stdout, _ = kbench("compare", "a.csv", "b.csv", "--format", format_)
        assert status == 1
        assert "version differs (3.6.0 against 3.9.0)" in stdout
        assert "flat: spills from 0 to 8 bytes" in stdout
    assert json.loads(stdout)["counts"]["regressed"] == 1


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (row(FLAT, target="gfx942"), "different hardware: sm_90 against gfx942"),
        (row(target=""), "a.csv is from `kbench inspect` and b.csv is not"),
        (row(), "line 2: kernels is empty"),
        (replace(row(), kernels="flat registers=many"), "is not as `kbench inspect` wrote it"),
    ],
)
def test_files_that_cannot_be_compared(kbench, other, message):
    runs.save(Path("a.csv"), [row(FLAT)])
    runs.save(Path("b.csv"), [other])
    status, _, stderr = kbench("compare", "a.csv", "b.csv")
    assert status == 2
    assert message in stderr


def test_the_gate_takes_no_inspection_for_a_baseline(kbench):
    runs.save(Path("a.csv"), [row(FLAT)])
    status, _, stderr = kbench("gate", "--base", "a.csv")
    assert status == 2
    assert "use `kbench compare`" in stderr
