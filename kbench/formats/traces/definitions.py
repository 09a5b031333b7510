"""Reads a definition: the JSON file with the axes, the tensors and the reference of one problem."""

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

_MAX_AXES = 1000  # far more than a real definition has; it bounds the work that a generated file can cause
_MAX_SIZE_DIGITS = 17  # as many as the largest size, 2^56, has


class Operand(NamedTuple):
    """An input or an output, as a definition declares it. Its shape holds sizes and the names of axes."""

    shape: tuple[str | int, ...] | None  # None for a Python scalar
    dtype: str  # kbench's short name
    description: str = ""

    def sized(self, sizes: Mapping[str, int]) -> Shape:
        """Returns this operand's shape, given the size of each axis."""
        return tuple(sizes[each] if isinstance(each, str) else each for each in self.shape or ())


@dataclass(frozen=True)
class Definition:
    """The validated content of a definition's JSON file."""

    name: str
    constants: Mapping[str, int]
    variables: tuple[str, ...]
    expressions: Mapping[str, tuple[Expression, Field]]  # each comes after those that it names
    inputs: Mapping[str, Operand]
    outputs: Mapping[str, Operand]
    reference: str  # its source
    input_function: str  # the name of the function in that source which makes custom inputs; may be empty
    op_type: str

    def sizes(self, variables: Mapping[str, int]) -> dict[str, int]:
        """Returns the size of every axis, given those of the variable ones."""
        known = {**self.constants, **{name: variables[name] for name in self.variables}}
        for name, (expression, given) in self.expressions.items():
            try:
                known[name] = expression.evaluate(known)
            except ValueError as error:
                given.fail(str(error))
        return known


def is_definition(file: Path) -> bool:
    """Whether a JSON file is a definition, by its fields or by its path. The path lets a broken one be reported."""
    is_in_place = file.name == "definition.json" or "definitions" in file.absolute().parts[-3:]
    return is_in_place or (mentions(file, '"axes"', '"reference"') and not mentions(file, '"sources"'))


def read_definition(file: Path) -> Definition:
    """Reads and validates a definition. Raises UsageError with the file and the field if it is malformed."""
    whole = read_json(file)
    if "sources" in whole.of(dict) and "axes" not in whole.of(dict):
        raise UsageError(f"{file} is a solution, which --impl takes; --cases takes its definition")
    axes = whole.required("axes").members()
    if len(axes) > _MAX_AXES:
        whole.get("axes").fail(f"is past the limit of {_MAX_AXES:,} axes")
    kinds = {name: each.required("type").of(str) for name, each in axes.items()}
    for name, kind in kinds.items():
        if kind not in ("const", "var", "expr"):
            axes[name].get("type").fail(f"must be const, var or expr, not {kind!r}")
    if not (outputs := _operands(whole.required("outputs"), kinds)):
        whole.get("outputs").fail("is empty")
    if not whole.required("name").of(str):
        whole.get("name").fail("is empty")
    input_function = whole.get("custom_inputs_entrypoint", "").of(str)
    return Definition(
        name=whole.get("name").of(str),
        constants={name: each.required("value").size() for name, each in axes.items() if kinds[name] == "const"},
        variables=tuple(name for name in axes if kinds[name] == "var"),
        expressions=_expressions(axes, kinds),
        inputs=_operands(whole.required("inputs"), kinds),
        outputs=outputs,
        reference=_source(whole.required("reference"), *filter(None, ["run", input_function])),
        input_function=input_function,
        op_type=str(whole.get("op_type", "").value),
    )


def _expressions(axes: Mapping[str, Field], kinds: Mapping[str, str]) -> dict[str, tuple[Expression, Field]]:
    """Parses the axes that are expressions, and returns them in an order in which they can be evaluated."""
    found = {}
    for name in (name for name in axes if kinds[name] == "expr"):
        given = axes[name].required("expression")
        try:
            found[name] = Expression(given.of(str)), given
        except ValueError as error:
            given.fail(str(error))
        if unknown := [each for each in found[name][0].names if each not in axes]:
            given.fail(f"names {unknown[0]}, which is no axis")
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
    """Returns one entry of a shape, as the name of an axis or as a size."""
    if isinstance(given.value, int):
        return given.size()
    if (name := given.of(str)) not in axes and not name.isdecimal():
        given.fail(f"names {name[:40]!r}, which is no axis")
    return name if name in axes else int(name[:_MAX_SIZE_DIGITS])


def _dtype(given: Field) -> str:
    name = given.of(str)
    with suppress(UsageError):
        return dtypes.parse(name)
    given.fail(f"names {name[:40]!r}, which is no dtype")


def _source(given: Field, *functions: str) -> str:
    """Returns the Python source in a field, after checking that it parses and defines `functions`."""
    try:
        tree = ast.parse(given.of(str))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        given.fail(f"is not Python: {error}")
    bound = {getattr(node, part, None) for node in ast.walk(tree) for part in ("name", "asname", "id")}
    for name in functions:
        if name not in bound:
            given.fail(f"defines no function {name}")
    return given.of(str)
