"""Mutants of the Triton kernels that a call launches, and of a `score_mod`. No library's file is changed."""

import ast
import inspect
import linecache
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from .edits import Edit, edits, live_nodes
from .entry import Function
from .mutants import Mutant

_JITTED = (JITFunction, InterpretedFunction)


class Launch(NamedTuple):
    """A `@triton.jit` function that was launched, and the arguments that were known when it was compiled."""

    kernel: Any
    constants: dict[str, object]


@contextmanager
def _intercepting(choose: Callable[..., Any]) -> Iterator[None]:
    """Has each launch run the kernel that `choose(kernel, args, kwargs)` returns."""

    def intercepted(kind: Any) -> AbstractContextManager[object]:
        run = kind.run
        return mock.patch.object(kind, "run", lambda own, *args, **kw: run(choose(own, args, kw), *args, **kw))

    with intercepted(JITFunction), intercepted(InterpretedFunction):
        yield


@contextmanager
def recording_launches() -> Iterator[list[Launch]]:
    """Yields a list that receives the launches of the block."""
    launches: list[Launch] = []

    def note(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        parameters = inspect.signature(kernel.fn).parameters
        given = {name: each.default for name, each in parameters.items()} | dict(zip(parameters, args, strict=False))
        given |= {name: each for name, each in kwargs.items() if name in parameters}
        constants = {name: x for name, x in given.items() if "constexpr" in str(parameters[name].annotation)}
        launches.append(Launch(kernel, {name: getattr(x, "value", x) for name, x in constants.items()}))
        return kernel

    with _intercepting(note):
        yield launches


def triton_mutants(kernel: Function, forward: list[Launch], backward: list[Launch], narrow: str) -> Iterator[Mutant]:
    """Yields a mutant for each edit of the launched kernels, and of the functions that they call."""
    seen = set()
    for number, (launched, constants) in enumerate([*forward, *backward]):
        for chain in _call_chains([launched.fn], constants):
            for edit in edits(_tree(chain[-1]), constants if len(chain) == 1 else {}, narrow):
                if (key := (launched.fn, edit)) not in seen:
                    seen.add(key)
                    planted = partial(_planted, kernel, chain, edit)
                    yield Mutant(edit.kind, _describe(chain, edit), planted, number < len(forward))


def score_mod_mutants(kernel: "partial[Any]") -> Iterator[Mutant]:
    """Yields a mutant for each edit of the keyword `score_mod`, if the kernel has it."""

    def planted(score_mod: Function, edit: Edit) -> AbstractContextManager[Function]:
        return nullcontext(partial(kernel, score_mod=_define(score_mod, edit.apply(_tree(score_mod)), {})))

    if score_mod := kernel.keywords.get("score_mod"):
        for edit in edits(_tree(score_mod), {}, narrow=""):
            yield Mutant(edit.kind, _describe([score_mod], edit), partial(planted, score_mod, edit))


@cache
def _tree(function: Function) -> ast.FunctionDef:
    """Returns a function's syntax tree, with its file's line numbers and with no decorator but `triton.jit`."""
    lines, first = inspect.getsourcelines(function)
    (tree,) = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list = tree.decorator_list[-1:]
    return tree


def _helpers(function: Function, constants: Mapping[str, object]) -> dict[str, Function]:
    """Returns the `@triton.jit` functions that a function's live code names, by those names."""
    names = (each.id for each in live_nodes(_tree(function), constants) if isinstance(each, ast.Name))
    return {name: each.fn for name in names if isinstance(each := function.__globals__.get(name), _JITTED)}


def _call_chains(chain: list[Function], constants: Mapping[str, object]) -> Iterator[list[Function]]:
    """Yields a chain of calls, and each longer one that begins with it."""
    yield chain
    for helper in _helpers(chain[-1], constants).values():
        if helper not in chain:
            yield from _call_chains([*chain, helper], {})


@contextmanager
def _planted(kernel: Function, chain: list[Function], edit: Edit) -> Iterator[Function]:
    """Launches a copy of the chain's first function in its place. The copy calls the edited last one."""
    called, mutated = chain[-1], _define(chain[-1], edit.apply(_tree(chain[-1])), {})
    for caller in reversed(chain[:-1]):
        names = {name: mutated for name, each in _helpers(caller, {}).items() if each is called}
        called, mutated = caller, _define(caller, _tree(caller), names)
    with _intercepting(lambda own, args, kwargs: mutated if own.fn is chain[0] else own):
        yield kernel


def _define(original: Function, tree: ast.FunctionDef, replaced: Mapping[str, Any]) -> Any:
    """Runs a definition among a copy of the original's globals, and returns what it defines."""
    source = ast.unparse(tree) + "\n"
    file = f"mutant-{hash(source):x}.py"
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # where Triton and Dynamo will read it
    scope = {**original.__globals__, **replaced}
    exec(compile(source, file, "exec"), scope)
    return scope[tree.name]


def _describe(chain: list[Function], edit: Edit) -> str:
    place = f"{Path(chain[-1].__code__.co_filename).name}:{edit.old.lineno}:{edit.old.col_offset}"
    return f"{'/'.join(each.__name__ for each in chain)} at {place}: `{ast.unparse(edit.old)}` -> `{edit.new}`"
