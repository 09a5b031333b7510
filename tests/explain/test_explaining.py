"""What is said of a failure has been tried: its hint, and its command."""

import re
import shlex
import subprocess
import sys

import pytest

from kbench import read_results
from tests.support.commands import run_here

pytestmark = pytest.mark.slow

HEAD = "import torch\nfrom kbench.spec import Op, sweep\n"


def run(folder, text, *flags):
    (folder / "t.py").write_text(HEAD + text)
    done = run_here("run", "--cases", "t.py", "--no-time", "--shrink", 0, "--out", "out.csv", *flags, cwd=folder)
    return done.stdout, read_results(folder / "out.csv")


def hint(shown):
    return "".join(re.findall(r"It fails only when (.*)\.", shown))


def test_a_hint_that_only_fits_the_table_gives_way_to_one_that_holds(tmp_path):
    """Here every case in bf16 happens to have an odd length, and no other has."""
    shown, _ = run(
        tmp_path,
        """OP = Op(torch.neg, impls={"mine": lambda x: -x + len(x) % 2}, sweeps=[
            sweep("a", shape=[33, 67], dtype="bf16"), sweep("a", shape=[32, 64, 128], dtype="fp32")])""",
    )
    assert hint(shown) == "the length is odd"


def test_no_hint_is_given_that_a_neighbour_refutes(tmp_path):
    shown, _ = run(
        tmp_path,
        """OP = Op(torch.neg, impls={"mine": lambda x: -x + (len(x) not in (32, 64))}, sweeps=[
            sweep("a", shape=[33, 67, 32, 64])])""",
    )
    assert ("FAIL" in shown, "odd" in hint(shown), "power of two" in hint(shown)) == (True, False, False)


CACHE_BY_SHAPE = """
kinds = {}
def mine(x):
    return (-x).to(kinds.setdefault(x.shape, x.dtype)).to(x.dtype)
OP = Op(torch.neg, impls={"mine": mine}, sweeps=[sweep("a", dtype=["bf16", "fp32"], shape=[n]) for n in (7, 8)])
"""
WEARS_OUT = """
sizes = set()
def mine(x):
    sizes.add(len(x))
    return -x + (len(sizes) > 3)
OP = Op(torch.neg, impls={"mine": mine}, sweeps=[sweep("a", shape=[5, 6, 7, 8])])
"""


@pytest.mark.parametrize(
    ("table", "flags", "after"),
    [
        (CACHE_BY_SHAPE, [], ["a/bf16/7", "a/bf16/8"]),
        (WEARS_OUT, [], ["*"]),
        (WEARS_OUT.replace("len(sizes) > 3", "len(x) == 129"), ["--set", "shape=200", "--stress"], [""]),
    ],
    ids=["after one case", "after several", "stressed"],
)
def test_the_command_repeats_the_failure(tmp_path, table, flags, after):
    shown, rows = run(tmp_path, table, *flags)
    failed = rows[rows.status == "fail"]
    assert list(failed["after"]) == after
    (command,) = re.findall(r"(?m)^  kbench (run .*)", shown)
    run_here(*shlex.split(command), "--no-time", "--shrink", 0, "--out", "again.csv", cwd=tmp_path)
    again = read_results(tmp_path / "again.csv")
    assert list(again[again.status == "fail"].case) == list(failed.case[:1])


STALE = """
seen = {}
def mine(x):
    return seen.setdefault(x.shape, -x).clone()
OP = Op(torch.neg, impls={"mine": mine}, sweeps=[sweep("a", shape=[7])])
"""
NEEDS_A_GPU = """
import triton, triton.language as tl
@triton.jit
def negate(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, -tl.load(x + at, at < n), at < n - 1)
def mine(x):
    assert x.is_cuda
    out = torch.empty_like(x)
    negate[(1,)](x, out, len(x), 8)
    return out
OP = Op(torch.neg, impls={"mine": mine}, sweeps=[sweep("a", shape=[7])])
"""
RAISES = 'OP = Op(torch.neg, impls={"mine": lambda x: x[len(x)]}, sweeps=[sweep("a", shape=[7])])'


@pytest.mark.parametrize(
    ("table", "error"),
    [(STALE, None), (NEEDS_A_GPU, "AssertionError: output left unwritten"), (RAISES, "IndexError")],
    ids=["stale", "needs a GPU", "raises"],
)
def test_a_script_is_saved_only_if_it_fails_by_itself(tmp_path, table, error):
    if "triton" in table:
        pytest.importorskip("triton")
    shown, _ = run(tmp_path, table, "--device", "cpu", "--shrink", 5)
    scripts = re.findall(r"(?m)^  python (\S+)", shown)
    assert ("kbench run" in shown, len(scripts)) == (True, int(bool(error)))
    for script in scripts:
        assert error in subprocess.run([sys.executable, tmp_path / script], capture_output=True, text=True).stderr
