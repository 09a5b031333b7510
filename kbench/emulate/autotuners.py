"""Takes the choice of a configuration away from Triton's autotuner."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from .interpreter.log import log


@cache
def unfit() -> tuple[type[Exception], ...]:
    """The errors for which the autotuner drops a configuration."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    return OutOfResources, CompileTimeAssertionFailure, PTXASError


class TunedCall:
    """One call of an autotuned kernel. Its configurations are those that its own pruning leaves, by their labels."""

    def __init__(self, tuner: Any, usual: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tuner, self._usual, self._args, self._kwargs = tuner, usual, args, kwargs
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        self.arguments = {**tuner.nargs, **kwargs}
        self.configurations = {label(each): each for each in tuner.prune_configs(kwargs)}

    def as_usual(self) -> Any:
        return self._usual(self.tuner, *self._args, **self._kwargs)

    def launch(self, name: str, after: Callable[[], object] = lambda: None) -> Any:
        """As when this configuration won in an earlier call."""
        with self._using(name) as run:
            result = run()
            after()
            return result

    def launch_first_that_fits(self, launch: Callable[[str], Any] | None = None) -> Any:
        *others, last = self.configurations
        for name in others:
            with suppress(*unfit()):
                return (launch or self.launch)(name)
        return (launch or self.launch)(last)

    def launch_each(self, launch: Callable[[str], Any] | None = None) -> Any:
        """As in the tuning, one that does not fit drops out, unless all do."""
        results, errors = [], []
        for name in self.configurations:
            try:
                results.append((launch or self.launch)(name))
            except unfit() as error:
                errors.append(error)
        if not results:
            raise errors[0]
        return results[-1]

    def try_out(self, name: str, after: Callable[[], object] = lambda: None) -> Any:
        """One run of the tuning, between the hooks that `reset_to_zero` and `restore_value` make."""
        with self._using(name) as run:
            self.tuner.pre_hook(self._with(name))
            try:
                result = run()
            except Exception as error:
                self.tuner.post_hook(self._with(name), exception=error)
                raise
            after()
            self.tuner.post_hook(self._with(name), exception=None)
            return result

    def launch_after_tuning(self, name: str, tried: Iterable[str]) -> Any:
        """As when it wins in this call."""
        for each in tried:
            with suppress(*unfit()):
                self.try_out(each)
        self.tuner.pre_hook(self._with(name), reset_only=True)
        return self.launch(name)

    def _with(self, name: str) -> dict[str, Any]:
        return {**self.arguments, **self.configurations[name].all_kwargs()}

    @contextmanager
    def _using(self, name: str) -> Iterator[Callable[[], Any]]:
        self.tuner.best_config = chosen = self.configurations[name]
        if chosen.pre_hook:
            chosen.pre_hook(self._with(name))
        log.configuration = name
        try:
            yield lambda: self.tuner.fn.run(*self._args, **self._kwargs, **chosen.all_kwargs())
        finally:
            log.configuration = ""


def label(configuration: Any) -> str:
    """Such as "BLOCK=128, num_warps=4, num_stages=3"."""
    settings = configuration.all_kwargs().items()
    return ", ".join(f"{name}={value}" for name, value in settings if (name, value) != ("num_ctas", 1))


def steer(choose: Callable[[TunedCall], Any]) -> None:
    """From now on, `choose` makes the launches of every kernel that has more than one configuration."""
    from triton.runtime.autotuner import Autotuner

    usual = Autotuner.run

    def run(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) < 2:
            return usual(tuner, *args, **kwargs)
        return choose(TunedCall(tuner, usual, args, kwargs))

    Autotuner.run = run


@contextmanager
def steering(choose: Callable[[TunedCall], Any]) -> Iterator[None]:
    if not (autotuner := sys.modules.get("triton.runtime.autotuner")):  # so no kernel has one
        yield
        return
    usual = autotuner.Autotuner.run
    steer(choose)
    try:
        yield
    finally:
        autotuner.Autotuner.run = usual
