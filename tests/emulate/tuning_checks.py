"""An autotuner's configurations compile in parallel. These checks replace Triton's driver, so they get a process."""

import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kbench._compat.triton.driver import CompileOnlyDriver
from kbench.emulate.autotuners import TunedCall, steering
from kbench.emulate.fake_gpu.card import device_properties
from kbench.model.outcome import Remark
from kbench.model.targets import TARGETS
from kbench.spec import Op, sweep
from tests.support.checks import outcomes


class Driver(CompileOnlyDriver):
    def load(self, binary):
        return binary.name, 32, 0

    def launch(self, handle, binary_hash):
        self.launches.append(binary_hash)


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    monkeypatch.setattr("kbench.emulate.autotuners.cpu_cores", lambda: 2)
    driver = Driver(device_properties(TARGETS["sm_90"]), builds_launchers=False)
    driver.launches = []
    driver.activate()
    return driver


def negate(x, out, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    tl.static_assert(BLOCK >= 16)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, -tl.load(x + at, IS_EVEN | (at < n)), at < n)


def negate_block(x, BLOCK: tl.constexpr):
    tl.static_assert(x.block_shape[0] == BLOCK)
    x.store([0], -x.load([0]))


def watched(function, barrier=None):
    """Returns a new kernel, and a list that tells of each compilation whether the main thread made it."""
    kernel, in_main = triton.jit(function), []
    kernel.device_caches[0]  # which sets `compile`
    original = kernel.compile

    def compile_and_tell(*args, **kwargs):
        in_main.append(threading.current_thread() is threading.main_thread())
        if barrier:
            barrier.wait(60)
        return original(*args, **kwargs)

    kernel.compile = compile_and_tell
    return kernel, in_main


def run_once(call, quantiles):
    call()
    return [1.0, 1.0, 1.0]


def tuned(kernel, blocks, hook=None, **options):
    configurations = [triton.Config({"BLOCK": block}, pre_hook=hook) for block in blocks]
    return triton.autotune(configurations, key=[], do_bench=run_once, **options)(kernel)


def with_heuristics(kernel):
    return triton.heuristics({"IS_EVEN": lambda arguments: arguments["n"] % arguments["BLOCK"] == 0})(kernel)


def launch(tuner, n=96):
    x = torch.ones(n + 1)[1:]  # a stand-in for it would be aligned, and get another specialisation
    with steering(TunedCall.as_usual):
        tuner[(1,)](x, torch.empty(n), n)


def test_two_configurations_compile_at_once_and_only_the_tuning_launches(driver):
    kernel, in_main = watched(negate, threading.Barrier(2))
    tuner = tuned(with_heuristics(kernel), [32, 64])
    launch(tuner)
    launch(tuner)
    assert (in_main, len(driver.launches), len(set(driver.launches))) == ([False, False], 4, 2)
    assert "_bench" not in vars(tuner)


def test_a_pruned_configuration_is_not_compiled_and_an_unfit_one_is_dropped():
    kernel, in_main = watched(negate)
    prune = {"early_config_prune": lambda configurations, *args, **kwargs: configurations[:3]}
    tuner = tuned(with_heuristics(kernel), [8, 32, 64, 128], prune_configs_by=prune)
    launch(tuner)
    assert in_main in ([False] * 3, [False] * 3 + [True])  # some releases compile the unfit one again, to raise
    assert tuner.best_config.kwargs == {"BLOCK": 32}


def test_a_configuration_that_does_not_compile_raises_as_ever():
    with pytest.raises(triton.CompilationError, match="power of 2"):
        launch(tuned(with_heuristics(watched(negate)[0]), [32, 48]))
    kernel, in_main = watched(negate)
    kernel[(1,)](torch.ones(32), torch.ones(32), 32, 32, True)
    assert in_main == [True]


def test_a_hook_may_set_a_descriptors_block_shape():
    def set_block(arguments):
        arguments["x"].block_shape = [arguments["BLOCK"]]

    kernel, in_main = watched(negate_block)
    with steering(TunedCall.as_usual):
        tuned(kernel, [32, 64], set_block)[(1,)](TensorDescriptor.from_tensor(torch.ones(64), [4]))
    assert in_main == [False, False]


def test_an_unknown_wrapper_is_not_asked_to_warm_up():
    class Wrapper(triton.KernelInterface):
        def __init__(self, fn):
            self.fn, self.arg_names = fn, fn.arg_names

        def run(self, *args, warmup, **kwargs):
            return self.fn.run(*args, warmup=False, **kwargs)

    kernel, in_main = watched(negate)
    launch(tuned(Wrapper(with_heuristics(kernel)), [32, 64]))
    assert in_main == [True, True]


def test_the_guard_compiles_in_parallel_for_a_case_that_is_not_tuned_again():
    kernel, in_main = watched(negate)
    tuner = tuned(with_heuristics(kernel), [32, 64, 128], reset_to_zero=["out"])

    def wrapper(x):
        tuner[(1,)](x, torch.empty_like(x), len(x))
        return -x

    found = outcomes(Op(torch.neg, sweeps=[sweep("a", shape=[(128,), (100,)])]), wrapper)
    assert [each.remarks for each in found.values()] == [(Remark.AUTOTUNED,)] * 2
    assert in_main == [False, False, False, True, False, False]  # the winner's own launch comes first
