"""Triton's `Autotuner`: intercepting its calls, and running the steps of a tuning one by one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType
from typing import Any


class AutotunerCall:
    """Wraps Triton's autotuner for one call, so that kbench can list its configurations and launch each itself."""

    def __init__(self, tuner: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tuner, self._run, self._args, self._kwargs = tuner, run, args, kwargs
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))  # the pruning reads this
        self.arguments: dict[str, Any] = {**tuner.nargs, **kwargs}

    @property
    def kernel_code(self) -> CodeType:
        """The code object of the kernel's Python function."""
        code: CodeType = self.tuner.base_fn.__code__
        return code

    def pruned_configs(self) -> list[Any]:
        """Returns the configurations that the kernel's `prune_configs_by` leaves for this call."""
        return list(self.tuner.prune_configs(self._kwargs))

    def run_unintercepted(self, before_tuning: Callable[[], object]) -> Any:
        """Lets the autotuner make the call. If it has no winner yet, `before_tuning()` precedes its first benchmark."""
        tuner, pending = self.tuner, [before_tuning]
        bench, was_replaced = tuner._bench, "_bench" in vars(tuner)

        def announce_and_bench(*args: Any, **kwargs: Any) -> Any:
            if pending:
                pending.pop()()
            return bench(*args, **kwargs)

        tuner._bench = announce_and_bench
        try:
            return self._run(tuner, *self._args, **self._kwargs)
        finally:
            tuner._bench = bench
            if not was_replaced:
                del tuner._bench

    def set_best_config(self, config: Any) -> None:
        self.tuner.best_config = config

    def run_config_hook(self, config: Any) -> None:
        """Calls the `pre_hook` of a configuration, if it has one."""
        if config.pre_hook:
            config.pre_hook(self._hook_arguments(config))

    def launch(self, config: Any) -> Any:
        """Launches the kernel with one configuration, and calls no hook."""
        return self.tuner.fn.run(*self._args, **self._kwargs, **config.all_kwargs())

    def warm_up(self, config: Any) -> None:
        """Compiles the kernel for one configuration, specialised for the real arguments, and launches nothing."""
        self.tuner.fn.run(*self._args, **{**self._kwargs, "warmup": True}, **config.all_kwargs())

    @contextmanager
    def tuning_run(self, config: Any) -> Iterator[None]:
        """Runs the block between the autotuner's hooks, which apply `reset_to_zero` and `restore_value`."""
        self.tuner.pre_hook(self._hook_arguments(config))
        try:
            yield
        except Exception as error:
            self.tuner.post_hook(self._hook_arguments(config), exception=error)
            raise
        self.tuner.post_hook(self._hook_arguments(config), exception=None)

    def finish_tuning(self, winner: Any) -> None:
        """Applies `reset_to_zero` once more, as the autotuner does before it launches the winner."""
        self.tuner.pre_hook(self._hook_arguments(winner), reset_only=True)

    def _hook_arguments(self, config: Any) -> dict[str, Any]:
        return {**self.arguments, **config.all_kwargs()}


def kernel_name(tuner: Any) -> str:
    return str(tuner.base_fn.__name__)


def configuration_of(config: Any) -> tuple[tuple[str, Any], ...]:
    """Returns the names and values of a `triton.Config`, without the usual `num_ctas=1`."""
    return tuple(each for each in config.all_kwargs().items() if each != ("num_ctas", 1))


def best_config(tuner: Any) -> Any:
    """Returns the configuration that won the autotuner's latest call."""
    return tuner.best_config


def is_autotuner_imported() -> bool:
    return "triton.runtime.autotuner" in sys.modules


def intercept_autotuners(handle: Callable[[AutotunerCall], Any]) -> Callable[[], None]:
    """Sends each call of a kernel with several configurations to `handle`. Returns a function that undoes this."""
    from triton.runtime.autotuner import Autotuner

    original = Autotuner.run

    def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) < 2:
            return original(tuner, *args, **kwargs)
        return handle(AutotunerCall(tuner, original, args, kwargs))

    def undo() -> None:
        Autotuner.run = original

    Autotuner.run = run
    return undo


@cache
def unfit_errors() -> tuple[type[Exception], ...]:
    """Returns the exception types for which the autotuner drops a configuration, such as `OutOfResources`."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    return OutOfResources, CompileTimeAssertionFailure, PTXASError
