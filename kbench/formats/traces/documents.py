"""Reads JSON files, with errors that name the file and the field."""

import json
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from ...loading.paths import content_of
from ...model.errors import UsageError
from ...model.text import one_line

T = TypeVar("T")

_MAX_FILE_BYTES = 64 * 2**20  # far above any real file; it bounds the memory that a stray data file can take

_TYPE_DESCRIPTIONS: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


class Field(NamedTuple):
    """A value in a JSON file, with its path there. Its methods raise UsageError if it is not as expected."""

    value: Any
    file: str
    name: str = ""  # such as axes.M.type

    def fail(self, problem: str) -> NoReturn:
        raise UsageError(one_line(f"cannot read {self.file}: {self.name or 'it'} {problem}", 600))

    def of(self, kind: type[T]) -> T:
        """Returns the value, which must be of this type. An integer counts as a float."""
        if type(self.value) is not kind and not (kind is float and type(self.value) is int):
            self.fail(f"must be {_TYPE_DESCRIPTIONS[kind]}, not {json.dumps(self.value)[:40]}")
        return cast(T, self.value)

    def size(self) -> int:
        """Returns the value, which must be an integer that a tensor's dimension can have."""
        if not 0 <= self.of(int) < 2**56:
            self.fail("must be a size, from 0 to 2^56")
        return self.of(int)

    def get(self, key: str, default: Any = None) -> "Field":
        """Returns a member of this object, with the value `default` if it is absent or null."""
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
        """Returns the value, which must be a list of strings."""
        return [each.of(str) for each in self.items()]


def read_json(file: Path) -> Field:
    return _parse(_content(file), str(file))


def read_json_lines(file: Path) -> list[Field]:
    lines = enumerate(_content(file).splitlines(), 1)
    return [_parse(line, f"{file}, line {number}") for number, line in lines if line.strip()]


def _content(file: Path) -> bytes:
    if file.is_file() and file.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"cannot read {file}: it is past the limit of {_MAX_FILE_BYTES // 2**20} MiB")
    return content_of(file)


def _parse(content: bytes, where: str) -> Field:
    try:
        return Field(json.loads(content), where)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {where}: it is not JSON: {error}") from None
