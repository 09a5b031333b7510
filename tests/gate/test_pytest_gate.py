"""`kbench gate -m pytest`. On a CPU, the kernels are custom operators that sleep."""

import json
import shutil

import pytest

from kbench.gate.pytest_process import Ran
from kbench.gate.pytest_rows import drop_needless_rows, rows_of
from kbench.model.job import Machine
from kbench.model.outcome import Outcome
from kbench.results.reader import load_results
from tests.support.commands import run_here

from .layouts import Repository

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

LIBRARY = """
import time, torch
library = torch.library.Library("mine", "DEF")
for name, seconds in {}.items():
    library.define(name + "(Tensor x) -> Tensor")
    library.impl(name, lambda x, seconds=seconds: time.sleep(seconds) or x + 1, "CPU")
"""
TESTS = """
import os, time, unittest, pytest, torch, mine
def test_both():
    x = torch.randn(4)
    torch.testing.assert_close(torch.ops.mine.first(torch.ops.mine.second.default(x)), x + 2)
class Class(unittest.TestCase):
    def test_one(self):
        torch.ops.mine.second(torch.ones(1))
def test_torch_alone():
    torch.ones(1).exp()
"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    repository = Repository(tmp_path / "repository")
    repository.commit({"mine.py": LIBRARY.format({"first": 0.01, "second": 0.01}), "tests/test_a.py": TESTS})
    return repository


def gate(repository, *arguments, base="HEAD", options=("--threshold", "100%")):
    """Returns the exit status, and the cases of the report by test and kernel or else the error."""
    done = run_here(
        "gate", "--base", base, "--format", "json", *options, "-m", "pytest", *arguments, cwd=repository.folder
    )
    if not done.stdout:
        return done.returncode, done.stderr.splitlines()[-1]
    return done.returncode, {(each["case"], each["backend"]): each for each in json.loads(done.stdout)["cases"]}


def verdicts(cases):
    return {key: each["verdict"] for key, each in cases.items()}


@pytest.mark.slow
def test_only_the_slower_kernel_regresses_and_a_saved_run_is_a_baseline(repository, tmp_path):
    repository.write({"mine.py": LIBRARY.format({"first": 0.1, "second": 0.01})})
    options = ["--threshold", "100%", "--out", tmp_path / "new.csv"]
    status, cases = gate(repository, "-n", "2", f"{repository.folder}/tests", options=options)
    regressed = {key for key, each in cases.items() if each["verdict"] == "regressed"}
    assert (status, regressed) == (1, {("test_both", "mine::first"), ("test_both", "all kernels")})
    assert cases.keys() - regressed == {("test_both", "mine::second"), ("Class::test_one", "mine::second")}
    saved = {row.key: row for row in load_results(tmp_path / "new.csv").rows}
    assert saved["tests/test_a.py", "test_both", "all kernels"].launches == 2

    status, cases = gate(repository, "-k", "test_one", base=tmp_path / "new.csv")
    assert (status, cases["Class::test_one", "mine::second"]["fails"]) == (0, False)


@pytest.mark.slow
def test_tests_that_fail_crash_vanish_or_are_new(repository):
    launch = "torch.ops.mine.first(torch.ones(1))"
    head = "import os, torch, mine\n"
    repository.commit({"tests/test_b.py": head + "".join(f"def test_{x}(): {launch}\n" for x in "abc")})
    changed = head + "def test_a(): os.abort()\ndef test_b(): assert 1 + 1 == 3"
    repository.write({"tests/test_b.py": changed, "tests/test_c.py": f"{head}def test_d(): {launch}"})
    status, cases = gate(repository, "tests/test_b.py", "tests/test_c.py")
    wanted = {("test_a", "all kernels"): "broken", ("test_b", "all kernels"): "broken"}
    wanted |= {("test_c", "all kernels"): "missing", ("test_d", "mine::first"): "added"}
    assert (status, verdicts(cases)) == (1, wanted)
    assert cases["test_b", "all kernels"]["reason"] == "the test fails: assert (1 + 1) == 3"


@pytest.mark.slow
def test_it_is_no_pass_if_nothing_was_timed(repository):
    status, error = gate(repository, "-k", "torch_alone")
    assert (status, "no launch was timed" in error) == (2, True)


@pytest.mark.slow
def test_a_base_that_skips_everything_is_no_baseline(repository):
    repository.commit({"tests/test_a.py": f"{TESTS}pytestmark = pytest.mark.skip('no data')"})
    repository.write({"tests/test_a.py": TESTS})
    status, error = gate(repository, "-k", "test_one")
    assert (status, error.endswith("has: no data")) == (2, True), error


@pytest.mark.slow
def test_random_ids_pair_up_and_a_test_that_passes_only_once_is_left_out(repository):
    source = """
import random, pytest, torch, mine
@pytest.mark.parametrize("n", [random.randrange(999) + int(torch.randint(999, ())) + hash("n") % 999])
def test_drawn(n): torch.ops.mine.first(torch.ones(1))
def test_defines(): torch.library.define("mine::third", "() -> ()", lib=mine.library)
"""
    repository.commit({"tests/test_a.py": source})
    status, cases = gate(repository)
    assert (status, [each["verdict"] == "added" for each in cases.values()]) == (0, [False])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "unittest"], "-m takes only pytest"),
        (["--dtype", "bf16", "-m", "pytest"], "does not go with --dtype"),
        pytest.param(["-m", "pytest", "--nothing"], "unrecognized arguments: --nothing", marks=pytest.mark.slow),
    ],
)
def test_bad_usage(repository, words, message):
    done = run_here("gate", "--base", "HEAD", *words, cwd=repository.folder)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_fused_kernels_are_judged_by_their_sum_and_are_not_missing():
    def rows(**times_us):
        ran = Ran(Outcome(), {name: (us, 1) for name, us in times_us.items()}, Machine("cuda:0"))
        return rows_of("test_a.py::test", [ran] * 3, seed=0)

    before, after = rows(scale=3, shift=4), rows(fused=5)
    assert drop_needless_rows(before, after) == ["No longer launched, so judged in 'all kernels': scale, shift."]
    assert {row.backend: row.time_us for row in before.values()} == {"all kernels": 7}
    assert {row.backend: row.time_us for row in after.values()} == {"all kernels": 5, "fused": 5}


@pytest.mark.gpu
def test_a_gpu_row_is_a_triton_kernel_and_not_torchs(repository, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    source = """
import torch, triton, triton.language as tl
@triton.jit
def double(x, y):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + at, 2 * tl.load(x + at))
def test_double():
    y = torch.empty_like(x := torch.randn(2**24, device="cuda"))
    for _ in range({}):
        double[(2**14,)](x, y)
    torch.testing.assert_close(y, x + x)
"""
    repository.commit({"tests/test_gpu.py": source.format(4)})
    repository.write({"tests/test_gpu.py": source.format(5)})
    status, cases = gate(repository, "tests/test_gpu.py", options=())
    assert (status, verdicts(cases)) == (1, {("test_double", "double"): "regressed"})
