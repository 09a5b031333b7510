import pytest
import torch
import triton
import triton.language as tl

from kbench.check.checker import Checker
from kbench.check.fixture import Fixture
from kbench.emulate.sanitize import install_with_card
from kbench.model.implementation import Rules
from kbench.model.outcome import Remark
from kbench.model.stops import WrongResult
from kbench.spec import Op, sweep
from kbench.testing import assert_matches
from tests.support.checks import CPU, check, last_outcome, outcomes

NEG = Op(torch.neg, sweeps=[sweep("a", shape=[(100,)])])


@pytest.fixture(autouse=True)
def card():
    install_with_card()


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * factor, at < n)


def launch(x, factor):
    out = torch.empty(x.shape, device=x.device)
    scale[(triton.cdiv(len(x), 64),)](x, out, len(x), factor, 64)
    return out


def asserts(x, factor):
    assert x.is_cuda and x.device == triton.runtime.driver.active.get_active_torch_device()
    return launch(x, factor)


def declines(x, factor):
    if not torch.cuda.is_available():
        raise NotImplementedError
    return launch(x.to("cuda"), factor) + torch.zeros((), device="cuda")


def asks_the_card(x, factor):
    assert (
        torch.cuda.get_device_properties(x.device).multi_processor_count and torch.cuda.get_device_capability()[0] > 7
    )
    with torch.cuda.device(x.device.index):
        return launch(x, factor)


def falls_back(x, factor):
    return launch(x, factor) if x.is_cuda else -x


@torch.library.custom_op("kbench_tests::scale", mutates_args=(), device_types="cuda")
def only_on_cuda(x: torch.Tensor, factor: float) -> torch.Tensor:
    return asserts(x, factor)


@pytest.mark.parametrize("wrapper", [asserts, declines, asks_the_card, falls_back, only_on_cuda])
def test_a_wrapper_that_wants_a_gpu_is_judged(wrapper):
    assert last_outcome(NEG, lambda x: wrapper(x, -1.0)).status == "pass"
    assert last_outcome(NEG, lambda x: wrapper(x, -1.1)).cause.value == "wrong-values"


def test_one_that_needs_more_of_a_gpu_is_skipped():
    def captures(x):
        torch.cuda.CUDAGraph()
        return launch(x, -1.0)

    assert last_outcome(NEG, captures).cause.value == "needs-gpu"


def test_a_wrapper_cannot_swallow_a_finding():
    def careful(x):
        try:
            return scale[(2,)](x, torch.empty(128), 128, 1.0, 64)
        except Exception:
            return -x

    assert last_outcome(NEG, careful).cause.value == "out-of-bounds-read"
    assert last_outcome(Op(torch.neg, sweeps=[sweep("a", shape=[(70_000,)])]), careful).status == "skip"


@pytest.mark.parametrize("wrapper", [launch, asserts])
def test_a_large_case_is_skipped_before_its_reference_runs(wrapper):
    large = Op(lambda x: 1 / 0, sweeps=[sweep("a", shape=[(2**23,)])])
    outcome = last_outcome(large, lambda x: wrapper(x, -1.0))
    assert (outcome.cause.value, outcome.wants_second_look) == ("needs-gpu", True)


@triton.jit
def add_blocks(x, out, n, BLOCK: tl.constexpr, LOST: tl.constexpr):
    tl.static_assert(BLOCK >= 16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n - LOST, other=0.0)))


def total(settings, launches=None, **options):
    hook = launches.append if launches is not None else None
    configurations = [triton.Config({"BLOCK": a, "LOST": b}, num_stages=c, pre_hook=hook) for a, b, c in settings]
    kernel = triton.autotune(configurations, key=["n"], **{"reset_to_zero": ["out"], **options})(add_blocks)

    def call(x):
        out = x.new_zeros(())
        kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
        return out

    return call


SUM = Op(torch.sum, sweeps=[sweep("a", shape=[(100,)])])
RIGHT, WRONG, UNFIT = [(64, 0, 1), (128, 0, 1)], (32, 1, 1), (8, 0, 1)


def test_a_wrong_configuration_is_named():
    assert Remark.AUTOTUNED in last_outcome(SUM, total(RIGHT)).remarks
    outcome = last_outcome(SUM, total([*RIGHT, WRONG]))
    assert outcome.cause.value == "wrong-values" and outcome.configuration.startswith("BLOCK=32, LOST=1")
    assert "add_blocks ran with BLOCK=32, LOST=1" in last_outcome(SUM, total([WRONG, *RIGHT])).findings[-1]
    with pytest.raises(AssertionError, match="BLOCK=32, LOST=1"):
        assert_matches(total([*RIGHT, WRONG]), torch.sum, (torch.ones(100),))


def test_a_configuration_that_is_pruned_or_does_not_fit_is_not_held_against_it():
    prune = {"early_config_prune": lambda configurations, *args, **kwargs: configurations[:2]}
    assert last_outcome(SUM, total([*RIGHT, WRONG], prune_configs_by=prune)).status == "pass"
    outcome = last_outcome(SUM, total([UNFIT, *RIGHT]))
    assert outcome.status == "pass" and Remark.UNFIT_CONFIGURATION in outcome.remarks


def test_the_tuning_runs_are_imitated():
    assert last_outcome(SUM, total(RIGHT, reset_to_zero=None)).cause.value == "corrupted-by-tuning"
    assert last_outcome(SUM, total(RIGHT, reset_to_zero=None, restore_value=["out"])).status == "pass"


def test_a_passing_fault_is_blamed_on_neither_a_configuration_nor_the_tuning():
    def wrong_on(number):
        kernel, calls = total(RIGHT), []
        return lambda x: (calls.append(x), kernel(x) + (len(calls) == number))[1], calls

    kernel, calls = wrong_on(0)
    check(SUM, SUM.cases()["a/100"], kernel, repeats=0)
    assert len(calls) == 4  # the first call, the other configuration, and two tunings
    for number in range(1, 5):
        checker = Checker(Fixture(SUM, SUM.cases()["a/100"], wrong_on(number)[0], CPU, 0, Rules(repeats=0)))
        with pytest.raises(WrongResult) as wrong:
            checker.check()
        outcome = checker.annotate(wrong.value.outcome)
        assert (outcome.cause.value, outcome.configuration) == ("nondeterministic", "")


def test_configurations_that_later_calls_bypass_are_not_said_to_be_checked():
    kernels = [total(RIGHT)]
    outcome = last_outcome(SUM, lambda x: kernels.pop()(x) if kernels else x.sum())
    assert outcome.status == "pass" and Remark.AUTOTUNED not in outcome.remarks


def test_each_of_many_configurations_gets_a_few_cases():
    launches, many = [], Op(torch.sum, sweeps=[sweep("a", shape=[(n,) for n in range(17, 24)])])
    kernel = total([(64, 0, stages) for stages in range(20)], launches)
    assert {each.status for each in outcomes(many, kernel).values()} == {"pass"}
    assert all(1 < sum(each["num_stages"] == stages for each in launches) < 5 for stages in range(1, 19))
