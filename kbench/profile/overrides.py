"""Gives one Triton kernel another configuration at its launch, with no edit to its source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from .._compat.triton.autotuner import AutotunerCall, best_config, configuration_of
from .._compat.triton.compilation import compile_in_threads
from .._compat.triton.launches import Run, config_with, intercepting
from ..model.profile import COMPILER_OPTIONS, Configuration
from ..system.limits import cpu_cores
from .grids import scaled

_DEFAULTS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}  # Triton's, on NVIDIA


@dataclass
class Launched:
    """What a call has shown of one Triton kernel."""

    name: str
    constexprs: set[str]
    values: dict[str, Any] = field(default_factory=dict)  # of those and of the compiler's options, in its last launch
    configs: list[Any] = field(default_factory=list)  # that its autotuner's pruning left
    winner: Any = None  # of those
    tuner: Any = None

    def configuration(self, names: Sequence[str]) -> Configuration:
        return tuple((name, self.values.get(name, _DEFAULTS.get(name))) for name in names)


@contextmanager
def surveying() -> Iterator[dict[Any, Launched]]:
    """Yields what the block launches, by the kernel's Python function."""
    found: dict[Any, Launched] = {}

    def see(run: Run) -> Any:
        launched = found.setdefault(run.kernel.fn, Launched(run.name, run.constexprs))
        result = run.proceed()
        if run.is_autotuner:
            call = AutotunerCall(run.layer, run.original, run.args, run.kwargs)
            launched.configs, launched.winner, launched.tuner = call.pruned_configs(), best_config(run.layer), run.layer
        elif run.layer is run.kernel:
            launched.values = {x: y for x, y in run.arguments.items() if x in (*run.constexprs, *COMPILER_OPTIONS)}
        return result

    with intercepting(see):
        yield found


class Override:
    """Replaces the configuration of one kernel inside `applied`, at whichever of its decorators sets each value."""

    def __init__(self, function: Any, launched: Launched) -> None:
        self._function, self._launched = function, launched
        self.configuration: Configuration = ()
        self.followed: set[str] = set()  # the names by which a fixed grid was scaled
        self.has_fixed_grid = False
        self._to_compile: Sequence[Configuration] = ()
        self._is_inside = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        tuner = self._launched.tuner  # with one configuration, the guard of autotuning leaves it alone
        with (
            intercepting(self._run),
            mock.patch.object(tuner, "configs", tuner.configs[:1]) if tuner else nullcontext(),
        ):
            yield

    def compile_at_next_launch(self, configurations: Sequence[Configuration]) -> None:
        """Has them compiled in parallel for the arguments of the kernel's next launch."""
        self._to_compile = configurations

    def _run(self, run: Run) -> Any:
        if run.kernel.fn is not self._function:
            return run.proceed()
        if self._is_inside:
            return self._launch(run)
        self._is_inside = True
        try:
            if self._to_compile:
                self._compile(run._replace(kwargs=run.kwargs | {"warmup": True}))
            return self._launch(self._with_scaled_grid(run))
        finally:
            self._is_inside = False

    def _compile(self, warm_up: Run) -> None:
        def warm_up_each() -> None:
            for self.configuration in due:
                with suppress(Exception):  # its launch will raise again
                    self._launch(warm_up)

        current, due, self._to_compile = self.configuration, self._to_compile, ()
        compile_in_threads(warm_up_each, cpu_cores())
        self.configuration = current

    def _with_scaled_grid(self, run: Run) -> Run:
        if callable(grid := run.kwargs["grid"]):
            return run
        grid, followed = scaled(grid, self._function, run.arguments, dict(self.configuration))
        self.has_fixed_grid, self.followed = True, self.followed | followed
        return run._replace(kwargs=run.kwargs | {"grid": grid})

    def _launch(self, run: Run) -> Any:
        values = dict(self.configuration)
        if run.layer is run.kernel:
            return run.given(values).proceed()
        run = run.given({name: each for name, each in values.items() if name in run.passed})
        if not run.is_autotuner:  # a heuristic may set a tuned name, which a later one then reads
            rules = {x: (lambda _, value=values[x]: value) if x in values else y for x, y in run.layer.values.items()}
            with mock.patch.object(run.layer, "values", rules):
                return run.proceed()
        own = (each for each in self._launched.configs if configuration_of(each) == self.configuration)
        config = next(own, None) or config_with(self._launched.winner, values)
        call = AutotunerCall(run.layer, run.original, run.args, run.kwargs)
        call.run_config_hook(config)
        return call.launch(config)
