"""Which cases and kernels the user asked to run. Every row of a result file records it."""

import json
import math
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from .backends import MAX_INTERPRETED
from .layouts import Shape
from .op import Axes, Variation
from .option_types import format_axes
from .options import SELECTION_OPTIONS, json_values
from .shards import Shard
from .sweeps import Case

TORCH_PREFIX = "torch:"  # marks an operator that is taken from torch's OpInfo database, as in torch:softmax
# in a backend's name, separates a folder from one of its several solutions to the same problem
SOLUTION_SEPARATOR = "/"

# The smallest input that is preferred as the origin of a stress case.
_MIN_ROW_ELEMENTS = 128  # two blocks of 64 elements
_MIN_ROWS = 3  # a first, a middle and a last row


class EntryPoint(NamedTuple):
    """One value of `--impl`: a function of the user's, or a file or folder of solutions to problems."""

    name: str  # of its backend, in results
    source: str  # a file or a module; solutions may be a folder
    function: str  # empty for solutions, whose format says what is called
    op: str = ""  # empty for every operator of the run

    @property
    def is_file(self) -> bool:
        """Whether `source` is a path rather than the name of a module."""
        return self.source.endswith(".py") or not self.function

    @property
    def default_name(self) -> str:
        """The backend's name if the user gives none: the function's name, or the name of the solutions' path."""
        if self.function:
            return self.function.rpartition(".")[2]
        stem = re.sub(r"\.(py|json)$", "", PurePath(self.source).name)
        return re.sub(r"^\W|[^\w.-]", "_", stem) or "solutions"

    @property
    def target(self) -> str:
        """The location as SOURCE:FUNCTION, or the path alone for solutions."""
        return f"{self.source}:{self.function}" if self.function else self.source

    @property
    def argument(self) -> str:
        """The text that `--impl` would take for this entry point."""
        return self.target if self.name == self.default_name else f"{self.name}={self.target}"


@dataclass(frozen=True)
class Selection:
    """The parsed options that choose cases and kernels, which `SELECTION_OPTIONS` declares.

    An empty filter admits every case.
    """

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    layouts: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()  # of `-k`
    backends: tuple[str, ...] = ()
    suite: str | None = None
    device: str | None = None
    impls: tuple[EntryPoint, ...] = ()
    cases: tuple[str, ...] = ()  # the paths of the user's tables
    shard: Shard | None = None
    target: str | None = None  # the GPU that `kbench inspect` compiles for
    axes: Axes = ()  # of `--set`
    stress: bool = False

    @property
    def variation(self) -> Variation:
        """The options that add cases to a table or change them, rather than filter them."""
        return Variation(self.shapes, self.axes, self.stress)

    @property
    def assignments(self) -> list[str]:
        """The NAME=VALUE texts of `--set`."""
        return format_axes(self.axes)

    @property
    def has_user_code(self) -> bool:
        """Whether the selection names anything besides kbench's own tables and kernels."""
        return bool(self.impls or self.cases) or any(op.startswith(TORCH_PREFIX) for op in self.ops)

    def impls_for(self, op: str) -> list[EntryPoint]:
        """Returns the values of `--impl` that apply to an operator."""
        return [each for each in self.impls if each.op.lower() in ("", op.lower())]

    def pick(self, cases: Iterable[Case], device_type: str) -> list[Case]:
        """Returns those of an operator's cases that are selected, in their order.

        Of the stress cases that one rule derives from one family of cases, only one is kept, and any that `-k` names.
        """
        by_id = {case.id: case for case in cases}

        def is_admitted(case: Case, name: str) -> bool:
            in_suite = case.in_suite(self.suite_for(name), device_type) or bool(case.sweep.casts and self.dtypes)
            return in_suite and self.admits(name, case.dtype, case.shape, case.layouts, by_id)

        admitted = [
            case
            for case in by_id.values()
            if is_admitted(case, case.id) or (self.stress and case.stress and is_admitted(case, case.stress.origin))
        ]
        stressed = sorted((case for case in admitted if case.stress), key=_stress_preference)
        best: dict[object, str] = {}
        for case in stressed:
            assert case.stress
            best.setdefault((case.stress.name, case.stress.family, case.backward), case.id)
        kept = {*best.values(), *self.keywords}
        return [case for case in admitted if not case.stress or case.id in kept]

    def admits(
        self, case_id: str, dtype: str, shape: Shape | None, layouts: Iterable[str], ids: Container[str]
    ) -> bool:
        """Whether a case passes `-k`, `--dtype`, `--shape` and `--layout`.

        `ids` are those of all its operator's cases. A `-k` text that is one of them matches only that case.
        """
        fragments = (keyword.lower() for keyword in self.keywords if keyword not in ids)
        return (
            (not self.keywords or case_id in self.keywords or any(each in case_id.lower() for each in fragments))
            and (not self.dtypes or dtype in self.dtypes)
            and (not self.shapes or shape in self.shapes)
            and (not self.layouts or any(layout in self.layouts for layout in layouts))
        )

    def suite_for(self, case_id: str) -> str:
        """Returns the suite that a case must be in to be selected.

        Without `--suite`, that is `default`, or `full` for a case that is named by its whole id or by `--shape`.
        """
        return self.suite or ("full" if case_id in self.keywords or self.shapes else "default")

    def to_json(self) -> str:
        """Returns the text of a result file's `selection` column. Options that were not given are left out."""
        given = {key: value for key, value in json_values(SELECTION_OPTIONS, self).items() if value}
        return json.dumps(given, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Selection | None":
        """Parses a result file's `selection` column. Returns None if it has an option of a later kbench.

        Raises ValueError or UsageError if the text is not a selection.
        """
        stored = json.loads(text)
        if not isinstance(stored, dict):
            raise ValueError(text)
        options = {each.json_key: each for each in SELECTION_OPTIONS}
        if not stored.keys() <= options.keys():
            return None
        fields = {options[key].field: options[key].type.from_json(value) for key, value in stored.items()}
        impls = fields.pop("impls", ())
        if any(len(each) != len(EntryPoint._fields) for each in impls):
            return None
        return cls(impls=tuple(EntryPoint(*each) for each in impls), **fields)


def _stress_preference(case: Case) -> tuple[bool, bool, bool, int]:
    """Returns a sort key that puts the best stress case first: a small, contiguous one with several long rows."""
    shape = case.call.tensors[0].shape
    is_large = case.elements > MAX_INTERPRETED
    has_short_rows = math.prod(shape[-1:]) < _MIN_ROW_ELEMENTS
    has_few_rows = len(shape) > 1 and math.prod(shape[:-1]) < _MIN_ROWS
    is_too_small = has_short_rows or has_few_rows
    size = -case.elements if is_too_small and not is_large else case.elements  # of those too small, the largest
    return is_large, case.layout != "contiguous", is_too_small, size
