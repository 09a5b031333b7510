"""What the user asked to run. Every row of a result file records it."""

import json
import math
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from .backends import MAX_INTERPRETED
from .errors import UsageError
from .layouts import Shape, format_shape, parse_shape
from .op import Axes, Variation
from .shards import Shard, parse_shard
from .sweeps import SUITES, Case

TORCH_PREFIX = "torch:"
AMONG = "/"  # in a backend's name, between a folder and one of several solutions there for the same problem

_RECORDED = ("ops", "dtypes", "shapes", "layouts", "keywords", "backends", "suite", "device", "impls", "cases")
_WORDS = ("shard", "target")
_LONG_ENOUGH = 128  # for a row to hold two blocks


class EntryPoint(NamedTuple):
    """A function of the user's, or their solutions, as `--impl` names it."""

    name: str  # its backend, in results
    source: str  # a file or a module; solutions may be a folder
    function: str  # empty for solutions, whose format says what is called
    op: str = ""  # empty for every operator of the run

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py") or not self.function

    @property
    def default_name(self) -> str:
        if self.function:
            return self.function.rpartition(".")[2]
        return re.sub(r"^\W|[^\w.-]", "_", re.sub(r"\.(py|json)$", "", PurePath(self.source).name)) or "solutions"

    @property
    def target(self) -> str:
        return f"{self.source}:{self.function}" if self.function else self.source

    @property
    def argument(self) -> str:
        """As `--impl` takes it."""
        return self.target if self.name == self.default_name else f"{self.name}={self.target}"


@dataclass(frozen=True)
class Selection:
    """An empty filter admits everything."""

    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    layouts: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    suite: str | None = None
    device: str | None = None
    impls: tuple[EntryPoint, ...] = ()
    cases: tuple[str, ...] = ()  # the user's tables
    shard: Shard | None = None
    target: str | None = None  # of an inspection
    axes: Axes = ()
    stress: bool = False

    @property
    def variation(self) -> Variation:
        return Variation(self.shapes, self.axes, self.stress)

    @property
    def assignments(self) -> list[str]:
        """As `--set` takes them."""
        return [f"{axis}={','.join(texts)}" for axis, texts in self.axes]

    @property
    def has_user_code(self) -> bool:
        return bool(self.impls or self.cases) or any(op.startswith(TORCH_PREFIX) for op in self.ops)

    def impls_for(self, op: str) -> list[EntryPoint]:
        return [each for each in self.impls if each.op.lower() in ("", op.lower())]

    def pick(self, cases: Iterable[Case], device_type: str) -> list[Case]:
        """One case stands for each family of stressed ones, unless another is named."""
        by_id = {case.id: case for case in cases}

        def is_admitted(case: Case, name: str) -> bool:
            in_suite = case.in_suite(self.suite_for(name), device_type) or bool(case.sweep.casts and self.dtypes)
            return in_suite and self.admits(name, case.dtype, case.shape, case.layouts, by_id)

        admitted = [
            case
            for case in by_id.values()
            if is_admitted(case, case.id) or (self.stress and case.stress and is_admitted(case, case.stress.origin))
        ]
        stressed = sorted((case for case in admitted if case.stress), key=_unfitness)
        chosen = {(x.stress.name, x.stress.family, x.backward): x.id for x in reversed(stressed) if x.stress}
        wanted = {*chosen.values(), *self.keywords}
        return [case for case in admitted if not case.stress or case.id in wanted]

    def admits(
        self, case_id: str, dtype: str, shape: Shape | None, layouts: Iterable[str], ids: Container[str]
    ) -> bool:
        """Whether a case passes the filters. A keyword among its operator's `ids` selects that case alone."""
        fragments = (keyword.lower() for keyword in self.keywords if keyword not in ids)
        return (
            (not self.keywords or case_id in self.keywords or any(each in case_id.lower() for each in fragments))
            and (not self.dtypes or dtype in self.dtypes)
            and (not self.shapes or shape in self.shapes)
            and (not self.layouts or any(layout in self.layouts for layout in layouts))
        )

    def suite_for(self, case_id: str) -> str:
        """A case named by its whole id or its shape is taken from any suite, unless one was asked for."""
        return self.suite or ("full" if case_id in self.keywords or self.shapes else "default")

    def to_json(self) -> str:
        fields = {name: getattr(self, name) for name in _RECORDED} | {"shapes": list(map(format_shape, self.shapes))}
        fields |= {name: str(getattr(self, name) or "") for name in _WORDS}
        fields |= {"set": self.assignments, "stress": self.stress}
        return json.dumps({name: value for name, value in fields.items() if value}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Selection | None":
        """None if it has a filter from a later kbench. Raises ValueError or UsageError on anything but a selection."""
        given = json.loads(text)
        if not isinstance(given, dict) or given.get("suite") not in (None, *SUITES):
            raise ValueError(text)
        if not given.keys() <= {*_RECORDED, *_WORDS, "set", "stress"}:
            return None
        suite, device = given.pop("suite", None), given.pop("device", None)
        shard, target = (str(given.pop(name, "")) for name in _WORDS)
        listed, stress = given.pop("impls", []), bool(given.pop("stress", False))
        if not isinstance(listed, list) or not all(map(_is_words, [*given.values(), *listed])):
            raise ValueError(text)
        if any(len(each) != len(EntryPoint._fields) for each in listed):
            return None
        shapes, impls = tuple(map(parse_shape, given.pop("shapes", ()))), tuple(EntryPoint(*each) for each in listed)
        axes = parse_axes(given.pop("set", ()))
        words: dict[str, Any] = {name: tuple(each) for name, each in given.items()}
        words |= {"shard": parse_shard(shard) if shard else None, "target": target or None}
        return cls(**words, shapes=shapes, suite=suite, device=device, impls=impls, axes=axes, stress=stress)


def parse_axes(assignments: Iterable[str]) -> Axes:
    """An axis that is set twice gets the choices of both."""
    axes: dict[str, list[str]] = {}
    for each in assignments:
        axis, _, listed = each.partition("=")
        texts = [text.strip() for text in listed.split(",")]
        if not (axis.strip().isidentifier() and all(texts)):
            raise UsageError(f"--set takes NAME=VALUE, as in m=4096 or m=1,2,3, not {each[:40]!r}")
        axes.setdefault(axis.strip(), []).extend(texts)
    return tuple((axis, tuple(dict.fromkeys(texts))) for axis, texts in sorted(axes.items()))


def _unfitness(case: Case) -> tuple[bool, bool, bool, int]:
    """The least is a small, contiguous case with several long rows."""
    shape, is_large = case.call.tensors[0].shape, case.elements > MAX_INTERPRETED
    is_cramped = math.prod(shape[-1:]) < _LONG_ENOUGH or (len(shape) > 1 and math.prod(shape[:-1]) < 3)
    size = -case.elements if is_cramped and not is_large else case.elements
    return is_large, case.layout != "contiguous", is_cramped, size


def _is_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)
