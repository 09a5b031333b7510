"""What the user asked to run, read and checked without importing torch."""

import json
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from . import catalog, dtypes
from .backends import BACKENDS, RESERVED
from .catalog import Table
from .errors import UsageError, unknown
from .layouts import Shape, format_shape, parse_layout, parse_shape
from .own.config import Config, read_config
from .own.impls import Impl, parse_impls, parse_tables
from .shards import Shard, parse_shard
from .spec import SUITES, Case

T = TypeVar("T")

_RECORDED = ("ops", "dtypes", "shapes", "layouts", "keywords", "backends", "suite", "device", "impls", "cases")
_WORDS = ("shard", "target")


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
    impls: tuple[Impl, ...] = ()
    cases: tuple[str, ...] = ()  # the user's tables
    start: Path = field(default_factory=Path.cwd, compare=False)  # where those paths start
    may_lack: bool = False  # the base of a gate need not have each backend that is named
    shard: Shard | None = None
    target: str | None = None  # of an inspection

    @property
    def has_own_code(self) -> bool:
        return bool(self.impls or self.cases) or any(op.startswith(catalog.TORCH_PREFIX) for op in self.ops)

    def tables(self) -> list[Table]:
        """Imports the user's tables. With no operator named, it is theirs that run."""
        own = catalog.own_tables(self.cases)
        known = {**catalog.tables(), **own}
        named = self.ops or [*own, *filter(None, (each.op for each in self.impls))] or known
        names = dict.fromkeys(map(_operator(known), named))
        if not self.ops and len(names) > 1 and any(not each.op for each in self.impls):
            raise UsageError(f"--impl needs its operator, as in: kbench run {next(iter(names))} --impl ...")
        return [known.get(name) or Table(name, None) for name in names]

    def impls_for(self, op: str) -> list[Impl]:
        return [each for each in self.impls if each.op.lower() in ("", op.lower())]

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
        fields = {name: getattr(self, name) for name in _RECORDED} | {"shapes": list(map(format_shape, self.shapes))}
        fields |= {name: str(getattr(self, name) or "") for name in _WORDS}
        return json.dumps({name: value for name, value in fields.items() if value}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Selection | None":
        """None if it has a filter from a later kbench. Raises ValueError or UsageError on anything but a selection."""
        given = json.loads(text)
        if not isinstance(given, dict) or given.get("suite") not in (None, *SUITES):
            raise ValueError(text)
        if not given.keys() <= {*_RECORDED, *_WORDS}:
            return None
        suite, device = given.pop("suite", None), given.pop("device", None)
        shard, target = (str(given.pop(name, "")) for name in _WORDS)
        listed = given.pop("impls", [])
        if not isinstance(listed, list) or not all(map(_is_words, [*given.values(), *listed])):
            raise ValueError(text)
        if any(len(each) != len(Impl._fields) for each in listed):
            return None
        shapes, impls = tuple(map(parse_shape, given.pop("shapes", ()))), tuple(Impl(*each) for each in listed)
        words: dict[str, Any] = {name: tuple(each) for name, each in given.items()}
        words |= {"shard": parse_shard(shard) if shard else None, "target": target or None}
        return cls(**words, shapes=shapes, suite=suite, device=device, impls=impls, start=Path())


def _is_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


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
    impl: Sequence[str] | None = None,
    cases: Sequence[str] | None = None,
    known_ops: Iterable[str] | None = None,
    folder: Path | None = None,
) -> Selection:
    """Paths start at `folder`, or here. `impl` and `cases` each replace what [tool.kbench] says of them."""
    config = Config() if impl and cases else read_config(folder or Path.cwd(), RESERVED)
    tables = parse_tables(cases, folder) if cases else config.cases
    # The names in a user's tables are known only once those are imported.
    op_names = _parse_each("the operator", ops, str if tables else _operator(known_ops or catalog.tables()))
    impls = tuple(parse_impls(impl, RESERVED, folder)) if impl else config.impls
    backend_names = [*BACKENDS, *(each.name for each in impls)]
    backends = _parse_each(
        "--backend", backend, _own_or(backend_names) if tables else _one_of("backend", backend_names)
    )
    if impl and not (op_names or tables):
        raise UsageError(f"--impl needs its operator, as in: kbench run sub --impl {impl[0][:80]}")
    if not impl:
        named = [each.lower() for each in op_names]
        impls = tuple(each for each in impls if each.op.lower() in named or not (named or cases))
        op_names = op_names or (() if tables else tuple(dict.fromkeys(each.op for each in impls)))
        impls = tuple(each for each in impls if not backends or each.name in backends)
    return Selection(
        ops=op_names,
        dtypes=_parse_each("--dtype", dtype, dtypes.parse),
        shapes=_parse_each("--shape", shape, parse_shape),
        layouts=_parse_each("--layout", layout, parse_layout),
        keywords=_parse_each("-k", keyword, str),
        backends=backends,
        impls=impls,
        cases=tables,
        suite=None if suite is None else _one_of("suite", SUITES)(suite),
        device=None if device is None else _parse_device(device),
    )


def names_own_code(ops: Sequence[str] | None, impl: Sequence[str] | None, cases: Sequence[str] | None) -> bool:
    """Whether a selection may need the user's files, told before its operators are known."""
    of_torch = any(catalog.TORCH_PREFIX in each for each in ops or ())
    return bool(impl or cases or of_torch or any(read_config(Path.cwd(), RESERVED)))


def _parse_each(option: str, given: Sequence[str] | None, parse: Callable[[str], T]) -> tuple[T, ...]:
    words = [word.strip() for text in given or () for word in text.split(",") if word.strip()]
    if given and not words:  # an unset shell variable must not select everything
        raise UsageError(f"{option} is empty")
    return tuple(dict.fromkeys(map(parse, words)))


def _one_of(kind: str, choices: Iterable[str]) -> Callable[[str], str]:
    names = {name.lower(): name for name in choices}

    def parse(text: str) -> str:
        if text in names.values():
            return text
        if text.lower() not in names:
            raise unknown(kind, text, names.values())
        return names[text.lower()]

    return parse


def _own_or(choices: Iterable[str]) -> Callable[[str], str]:
    names = {name.lower(): name for name in choices}
    return lambda text: names.get(text.lower(), text)


def _operator(choices: Iterable[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not text.startswith(catalog.TORCH_PREFIX):
            return _one_of("operator", choices)(text)
        if not re.fullmatch(r"[\w.]+", text.removeprefix(catalog.TORCH_PREFIX)):
            raise UsageError(f"a torch operator is named as in torch:softmax, not {text[:40]!r}")
        return text

    return parse


def parse_devices(given: Sequence[str] | None) -> tuple[str, ...]:
    devices = _parse_each("--device", given, _parse_device)
    if len(devices) > 1 and "cpu" in devices:
        raise UsageError("--device takes the CPU or GPUs, whose workers would disturb it; run twice and `kbench merge`")
    return devices


def _parse_device(text: str) -> str:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,3}))?", text.strip().lower())
    if not match:
        raise UsageError(f"unknown device {text[:40]!r}; use cpu, cuda or cuda:N")
    return "cpu" if match[0] == "cpu" else f"cuda:{int(match[1] or 0)}"
