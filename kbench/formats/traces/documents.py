"""JSON that says, when it is not as expected, in which file and field."""

import json
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from ...loading.paths import content_of
from ...model.errors import UsageError
from ...model.text import one_line

T = TypeVar("T")

MOST_BYTES = 64 * 2**20

_KINDS: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


class Field(NamedTuple):
    value: Any
    file: str
    name: str = ""  # such as axes.M.type

    def fail(self, problem: str) -> NoReturn:
        raise UsageError(one_line(f"cannot read {self.file}: {self.name or 'it'} {problem}", 600))

    def of(self, kind: type[T]) -> T:
        if type(self.value) is not kind and not (kind is float and type(self.value) is int):
            self.fail(f"must be {_KINDS[kind]}, not {json.dumps(self.value)[:40]}")
        return cast(T, self.value)

    def size(self) -> int:
        if not 0 <= self.of(int) < 2**56:
            self.fail("must be a size, from 0 to 2^56")
        return self.of(int)

    def get(self, key: str, default: Any = None) -> "Field":
        """A null counts as left out."""
        value = self.of(dict).get(key)
        return Field(default if value is None else value, self.file, f"{self.name}.{key}".lstrip("."))

    def required(self, key: str) -> "Field":
        if key not in self.of(dict):
            self.get(key).fail("is missing")
        return self.get(key)

    def members(self) -> dict[str, "Field"]:
        return {key: self.get(key) for key in self.of(dict)}

    def items(self) -> list["Field"]:
        return [Field(each, self.file, f"{self.name}[{place}]") for place, each in enumerate(self.of(list))]

    def texts(self) -> list[str]:
        return [each.of(str) for each in self.items()]


def read_json(file: Path) -> Field:
    return _parse(_content(file), str(file))


def read_json_lines(file: Path) -> list[Field]:
    lines = enumerate(_content(file).splitlines(), 1)
    return [_parse(line, f"{file}, line {number}") for number, line in lines if line.strip()]


def _content(file: Path) -> bytes:
    if file.is_file() and file.stat().st_size > MOST_BYTES:
        raise UsageError(f"cannot read {file}: it is past the limit of {MOST_BYTES // 2**20} MiB")
    return content_of(file)


def _parse(content: bytes, where: str) -> Field:
    try:
        return Field(json.loads(content), where)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {where}: it is not JSON: {error}") from None
