"""What the user asked to run, read and checked without importing torch."""

import json
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from . import catalog, dtypes
from .backends import BACKENDS
from .errors import UsageError, unknown
from .layouts import Shape, format_shape, parse_layout, parse_shape
from .spec import SUITES, Case

T = TypeVar("T")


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

    def tables(self) -> list[Path]:
        known = catalog.tables()
        return [known[name] for name in self.ops or known]

    def pick(self, cases: Iterable[Case], device_type: str) -> list[Case]:
        by_id = {case.id: case for case in cases}
        return [
            case
            for case in by_id.values()
            if self.admits(case.id, case.dtype, case.shape, case.layouts, by_id)
            and case.in_suite(self.suite_for(case.id), device_type)
        ]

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
        fields = {**asdict(self), "shapes": list(map(format_shape, self.shapes))}
        return json.dumps({name: value for name, value in fields.items() if value}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Selection | None":
        """None if it has a filter from a later kbench. Raises ValueError or UsageError on anything but a selection."""
        given = json.loads(text)
        if not isinstance(given, dict) or given.get("suite") not in (None, *SUITES):
            raise ValueError(text)
        if not given.keys() <= asdict(cls()).keys():
            return None
        suite, device = given.pop("suite", None), given.pop("device", None)
        if not all(isinstance(each, list) and all(isinstance(word, str) for word in each) for each in given.values()):
            raise ValueError(text)
        shapes = tuple(map(parse_shape, given.pop("shapes", ())))
        return cls(**{name: tuple(words) for name, words in given.items()}, shapes=shapes, suite=suite, device=device)


def parse_selection(
    *,
    ops: Sequence[str] | None = None,
    dtype: Sequence[str] | None = None,
    shape: Sequence[str] | None = None,
    layout: Sequence[str] | None = None,
    keyword: Sequence[str] | None = None,
    backend: Sequence[str] | None = None,
    suite: str | None = None,
    device: str | None = None,
    known_ops: Iterable[str] | None = None,
) -> Selection:
    return Selection(
        ops=_parse_each("the operator", ops, _one_of("operator", known_ops or catalog.tables())),
        dtypes=_parse_each("--dtype", dtype, dtypes.parse),
        shapes=_parse_each("--shape", shape, parse_shape),
        layouts=_parse_each("--layout", layout, parse_layout),
        keywords=_parse_each("-k", keyword, str),
        backends=_parse_each("--backend", backend, _one_of("backend", BACKENDS)),
        suite=None if suite is None else _one_of("suite", SUITES)(suite),
        device=None if device is None else _parse_device(device),
    )


def _parse_each(option: str, given: Sequence[str] | None, parse: Callable[[str], T]) -> tuple[T, ...]:
    words = [word.strip() for text in given or () for word in text.split(",") if word.strip()]
    if given and not words:  # an unset shell variable must not select everything
        raise UsageError(f"{option} is empty")
    return tuple(dict.fromkeys(map(parse, words)))


def _one_of(kind: str, choices: Iterable[str]) -> Callable[[str], str]:
    names = {name.lower(): name for name in choices}

    def parse(text: str) -> str:
        if text.lower() not in names:
            raise unknown(kind, text, names.values())
        return names[text.lower()]

    return parse


def _parse_device(text: str) -> str:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,3}))?", text.strip().lower())
    if not match:
        raise UsageError(f"unknown device {text[:40]!r}; use cpu, cuda or cuda:N")
    return "cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}"
