"""Lets the caller choose which configurations an autotuned Triton kernel launches, in place of Triton's autotuner."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from .._compat.triton.autotuner import (
    AutotunerCall,
    configuration_of,
    intercept_autotuners,
    is_autotuner_imported,
    unfit_errors,
)
from .._compat.triton.compilation import can_compile_in_threads, compile_in_threads
from ..model import profile
from ..system.limits import cpu_cores

_MAX_COMPILER_THREADS = 16  # so that a large shared machine is not taken over

_launching = ContextVar("launching", default="")


def unfit() -> tuple[type[Exception], ...]:
    """Returns the exception types which mean that a configuration does not fit the GPU or fails a `static_assert`."""
    return unfit_errors()


def label(configuration: Any) -> str:
    """Returns the name of a `triton.Config`, such as "BLOCK=128, num_warps=4, num_stages=3"."""
    return profile.label(configuration_of(configuration))


def current_configuration() -> str:
    """Returns the label of the configuration that a `TunedCall` is launching in this thread, or ""."""
    return _launching.get()


class TunedCall:
    """One call of an autotuned kernel, which can be launched with any configuration that its pruning leaves.

    Methods take a configuration by its `label`. Where they take `launch`, that function replaces `self.launch`.
    """

    def __init__(self, call: AutotunerCall) -> None:
        self._call = call
        self.tuner, self.arguments, self.kernel_code = call.tuner, call.arguments, call.kernel_code
        self.configurations = {label(each): each for each in call.pruned_configs()}

    def as_usual(self) -> Any:
        """Makes the call as the autotuner would, except that a tuning first compiles its configurations in parallel."""
        return self._call.run_unintercepted(before_tuning=partial(self.compile, self.configurations))

    def compile(self, names: Collection[str]) -> None:
        """Compiles these configurations in parallel, and launches none. Any error is left for a launch to raise.

        The hooks of a tuning run are called for each, since one may set a tensor descriptor's block shape. They may
        also change the arguments, as they do in a tuning.
        """

        def warm_up_each() -> None:
            for configuration in map(self.configurations.__getitem__, names):
                with suppress(Exception):
                    self._call.run_config_hook(configuration)
                    with self._call.tuning_run(configuration):
                        self._call.warm_up(configuration)

        if len(names) > 1 and can_compile_in_threads(self.tuner):
            compile_in_threads(warm_up_each, min(cpu_cores(), _MAX_COMPILER_THREADS))

    def set_winner(self, name: str) -> None:
        """Makes the autotuner report this configuration as its `best_config`."""
        self._call.set_best_config(self.configurations[name])

    def launch(self, name: str, after: Callable[[], object] = lambda: None) -> Any:
        """Launches one configuration with no tuning, as if it had won in an earlier call. Then calls `after()`."""
        with self._selecting(name) as configuration:
            result = self._call.launch(configuration)
            after()
            return result

    def launch_first_that_fits(self, launch: Callable[[str], Any] | None = None) -> Any:
        """Launches the first configuration that the autotuner would not drop."""
        launch = launch or self.launch
        *others, last = self.configurations
        for name in others:
            with suppress(*unfit()):
                return launch(name)
        return launch(last)

    def launch_each(self, launch: Callable[[str], Any] | None = None) -> Any:
        """Launches every configuration, and skips those that do not fit. Raises if none fits."""
        launch = launch or self.launch
        results, errors = [], []
        for name in self.configurations:
            try:
                results.append(launch(name))
            except unfit() as error:
                errors.append(error)
        if not results:
            raise errors[0]
        return results[-1]

    def launch_as_tuning_run(self, name: str, after: Callable[[], object] = lambda: None) -> Any:
        """Launches one configuration as the tuning does, with `reset_to_zero` before it and `restore_value` after.

        `after()` is called before the values are restored.
        """
        with self._selecting(name) as configuration, self._call.tuning_run(configuration):
            result = self._call.launch(configuration)
            after()
            return result

    def launch_after_tuning(self, name: str, tried: Iterable[str]) -> Any:
        """Makes a tuning run of each configuration in `tried`, and then launches `name` as the winner."""
        for each in tried:
            with suppress(*unfit()):
                self.launch_as_tuning_run(each)
        self._call.finish_tuning(self.configurations[name])
        return self.launch(name)

    @contextmanager
    def _selecting(self, name: str) -> Iterator[Any]:
        configuration = self.configurations[name]
        self.set_winner(name)
        self._call.run_config_hook(configuration)
        token = _launching.set(name)
        try:
            yield configuration
        finally:
            _launching.reset(token)


def steer(choose: Callable[[TunedCall], Any]) -> Callable[[], None]:
    """Has `choose` make the launches of each kernel with several configurations. Returns a function to undo this."""
    return intercept_autotuners(lambda call: choose(TunedCall(call)))


@contextmanager
def steering(choose: Callable[[TunedCall], Any]) -> Iterator[None]:
    """Has `choose` make the launches of each kernel with several configurations, inside the block."""
    # Importing Triton would be wasted on a CPU kernel. On a GPU, a kernel may import it only in its first call.
    if not (is_autotuner_imported() or torch.cuda.is_initialized()):
        yield
        return
    undo = steer(choose)
    try:
        yield
    finally:
        undo()
