"""Intercepts the launches of Triton kernels, at each of their decorators, to see or to replace their arguments."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest import mock

from .driver import Binary, by_suffix


class Run(NamedTuple):
    """One call of `run` on an autotuner, on `triton.heuristics`, or on the kernel under those."""

    layer: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]  # with `grid` and `warmup`
    original: Callable[..., Any]

    @property
    def kernel(self) -> Any:
        """The `JITFunction` under the decorators."""
        from triton.runtime import JITFunction

        found = self.layer
        while not isinstance(found, JITFunction):
            found = found.fn
        return found

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def constexprs(self) -> set[str]:
        return {each.name for each in self.kernel.params if each.is_constexpr}

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by name, with the kernel's defaults."""
        defaults = {each.name: each.default for each in self.kernel.params if each.has_default}
        return defaults | dict(zip(self.kernel.arg_names, self.args, strict=False)) | self.kwargs

    @property
    def passed(self) -> set[str]:
        """The names of the arguments that the call gives."""
        return {*self.kernel.arg_names[: len(self.args)], *self.kwargs}

    @property
    def is_autotuner(self) -> bool:
        from triton.runtime import Autotuner

        return isinstance(self.layer, Autotuner)

    def given(self, values: Mapping[str, Any]) -> "Run":
        """Returns this call with other values for some arguments."""
        names = self.kernel.arg_names[: len(self.args)]
        args = tuple(values.get(name, each) for name, each in zip(names, self.args, strict=True))
        return self._replace(args=args, kwargs=self.kwargs | {x: y for x, y in values.items() if x not in names})

    def proceed(self) -> Any:
        return self.original(self.layer, *self.args, **self.kwargs)


@contextmanager
def intercepting(handle: Callable[[Run], Any]) -> Iterator[None]:
    """Sends each `run` to `handle` inside the block, from the outermost decorator inwards."""
    from triton.runtime import Autotuner, Heuristics, JITFunction
    from triton.runtime.interpreter import InterpretedFunction

    def replacement(original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda layer, /, *args, **kwargs: handle(Run(layer, args, kwargs, original))

    with ExitStack() as stack:
        for kind in (Autotuner, Heuristics, JITFunction, InterpretedFunction):
            stack.enter_context(mock.patch.object(kind, "run", replacement(kind.run)))
        yield


def config_with(config: Any, values: Mapping[str, Any]) -> Any:
    """Returns a copy of a `triton.Config` with other values for some of its constexprs and options."""
    changed = copy.copy(config)
    changed.kwargs = {name: values.get(name, each) for name, each in config.kwargs.items()}
    vars(changed).update({name: each for name, each in values.items() if name in vars(config)})
    return changed


def binary_of(compiled: Any) -> Binary | None:
    """Returns the files of what a launch returned, or None if it was interpreted."""
    if not hasattr(compiled, "metadata_group"):
        return None
    files = by_suffix(compiled.metadata_group.values())
    return Binary(compiled.name, files, compiled.src.signature, compiled.metadata.shared)
