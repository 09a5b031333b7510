"""A definition: the axes, tensors and reference of one problem."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from ...loading.paths import mentions
from ...model import dtypes
from ...model.errors import UsageError
from ...model.layouts import Shape
from .documents import Field, read_json
from .expressions import Expression

MOST_AXES = 1000


class Operand(NamedTuple):
    shape: tuple[str | int, ...] | None  # None for a Python scalar
    dtype: str  # as the file spells it
    description: str = ""

    def sized(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(sizes[each] if isinstance(each, str) else each for each in self.shape or ())


@dataclass(frozen=True)
class Definition:
    name: str
    constants: Mapping[str, int]
    variables: tuple[str, ...]
    expressions: Mapping[str, tuple[Expression, Field]]  # each comes after those that it names
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]
    reference: str  # its source
    makes_inputs: str  # the name of a function there, if it has one
    op_type: str

    @property
    def unsupported_dtype(self) -> str | None:
        operands = (*self.inputs.values(), *self.outputs.values())
        return next((each.dtype for each in operands if each.dtype.startswith("float4")), None)

    def sizes(self, variables: Mapping[str, int]) -> dict[str, int]:
        """Returns the size of every axis, given those of the variable ones."""
        known = {**self.constants, **{name: variables[name] for name in self.variables}}
        for name, (expression, given) in self.expressions.items():
            try:
                known[name] = expression.evaluate(known)
            except ValueError as error:
                given.fail(str(error))
        return known


def loosely(name: str) -> str:
    """Returns a definition's name as it is matched: without regard to case or to spaces."""
    return "".join(name.split()).casefold()


def is_definition(file: Path) -> bool:
    """Whether a file in a folder is a definition. One that lies where definitions do counts, however broken."""
    is_in_place = file.name == "definition.json" or "definitions" in file.absolute().parts[-3:]
    return is_in_place or (mentions(file, '"axes"', '"reference"') and not mentions(file, '"sources"'))


def read_definition(file: Path) -> Definition:
    whole = read_json(file)
    if "sources" in whole.of(dict) and "axes" not in whole.of(dict):
        raise UsageError(f"{file} is a solution, which --impl takes; --cases takes its definition")
    axes = whole.required("axes").members()
    if len(axes) > MOST_AXES:
        whole.get("axes").fail(f"is past the limit of {MOST_AXES:,} axes")
    kinds = {name: each.required("type").of(str) for name, each in axes.items()}
    for name in (name for name, kind in kinds.items() if kind not in ("const", "var", "expr")):
        axes[name].get("type").fail(f"must be const, var or expr, not {kinds[name]!r}")
    if not (outputs := _operands(whole.required("outputs"), kinds)):
        whole.get("outputs").fail("is empty")
    if not whole.required("name").of(str):
        whole.get("name").fail("is empty")
    makes_inputs = whole.get("custom_inputs_entrypoint", "").of(str)
    return Definition(
        whole.get("name").of(str),
        {name: each.required("value").size() for name, each in axes.items() if kinds[name] == "const"},
        tuple(name for name in axes if kinds[name] == "var"),
        _expressions(axes, kinds),
        _operands(whole.required("inputs"), kinds),
        outputs,
        _source(whole.required("reference"), *filter(None, ["run", makes_inputs])),
        makes_inputs,
        str(whole.get("op_type", "").value),
    )


def _expressions(axes: Mapping[str, Field], kinds: Mapping[str, str]) -> dict[str, tuple[Expression, Field]]:
    found = {}
    for name in (name for name in axes if kinds[name] == "expr"):
        given = axes[name].required("expression")
        try:
            found[name] = Expression(given.of(str)), given
        except ValueError as error:
            given.fail(str(error))
        for unknown in (each for each in found[name][0].names if each not in axes):
            given.fail(f"names {unknown}, which is no axis")
    try:
        order = list(TopologicalSorter({name: each.names for name, (each, _) in found.items()}).static_order())
    except CycleError as cycle:
        found[cycle.args[1][0]][1].fail("depends on itself")
    return {name: found[name] for name in order if name in found}


def _operands(listed: Field, axes: Mapping[str, str]) -> dict[str, Operand]:
    found = {}
    for name, each in listed.members().items():
        shape, dtype = each.required("shape"), each.required("dtype")
        sizes = None if shape.value is None else tuple(_dimension(x, axes) for x in shape.items())
        found[name] = Operand(sizes, _dtype(dtype), str(each.get("description", "").value))
    return found


def _dimension(given: Field, axes: Mapping[str, str]) -> str | int:
    if isinstance(given.value, int):
        return given.size()
    if (name := given.of(str)) not in axes and not name.isdecimal():
        given.fail(f"names {name[:40]!r}, which is no axis")
    return name if name in axes else int(name[:17])


def _dtype(given: Field) -> str:
    if (name := given.of(str)).startswith("float4"):
        return name
    with suppress(UsageError):
        return dtypes.parse(name)
    given.fail(f"names {name[:40]!r}, which is no dtype")


def _source(given: Field, *functions: str) -> str:
    try:
        tree = ast.parse(given.of(str))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        given.fail(f"is not Python: {error}")
    bound = {getattr(node, part, None) for node in ast.walk(tree) for part in ("name", "asname", "id")}
    for name in set(functions) - bound:
        given.fail(f"defines no function {name}")
    return given.of(str)
