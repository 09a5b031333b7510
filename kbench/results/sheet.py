"""Finds the table in a CSV, however a spreadsheet or a script saved it. Every cell is still text."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from .arrays import Integers
from .numbers import has_decimal_commas
from .schema import KEY_COLUMNS, MAX_BYTES, MAX_ROWS

_UNICODE = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_ENCODINGS = ["ascii", *_UNICODE, "cp1252", "latin_1"]  # what spreadsheets write, the likeliest first
_HAS_A_WORD = re.compile(r"[^\0]*?[\n -~]{2}")  # read at the wrong width, a header is all NULs or all ideographs
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_LONGEST_HEADER = 2**16
_MOST_CELLS = 2**27
_SPARE_CELLS = 16  # past the header's, which may be there if they are blank
_EVERYDAY_WORDS = ("cause", "margin", "stage", "error", "location", "remarks")
_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_END = "\x1e"  # a cell that is added to each line, since pandas pads a line that was cut off without a word


class BadFile(Exception):
    """What is wrong, in words that can follow the file's name."""


class NoRows(BadFile):
    pass


class Sheet(NamedTuple):
    columns: dict[str, list[str]]  # those that were wanted
    lines: list[int]  # where each row ends in the file
    delimiter: str
    has_decimal_commas: bool  # in any cell, wanted or not


def read_sheet(path: Path, wanted: Container[str], size: int | None = None) -> Sheet:
    """With `size`, only that many bytes count."""
    text = _decode(_read_bytes(path)[:size])
    delimiter, header_line = _find_header(text)
    is_ended = text.rstrip("\0").endswith("\n")
    cells, widths, lines = _parse(text, delimiter, header_line)
    header = _column_names(cells[0, : widths[0]])
    for place, name in enumerate(header):  # a person's own column of notes is capitalised, and ours is not
        if name in _EVERYDAY_WORDS and cells[0, place] != name and name in cells[0]:
            header[place] = f"their_{name}"
    places = {name: place for place, name in enumerate(header) if name in wanted}
    if twice := [name for name in places if header.count(name) > 1]:
        raise BadFile(f"line {header_line}: there are two columns named {twice[0]}")

    rows = _data_rows(cells, header)
    if len(rows) > MAX_ROWS:
        raise _too_many_rows()
    _require_whole_rows(cells, widths, lines, rows, header)
    # A cut in the very last cell leaves a whole row, but these columns repeat their values.
    if len(rows) and not is_ended and header[-1] in ("started", "suite", "code"):
        *others, last = cells[rows, len(header) - 1]
        if any(cell != last and cell.startswith(last) for cell in others):
            raise BadFile(f"line {lines[rows[-1]]} is cut off in its last cell; complete or delete it")
    columns = {name: cells[rows, place].tolist() for name, place in places.items()}
    return Sheet(columns, lines[rows].tolist(), delimiter, has_decimal_commas(text, delimiter))


def no_such_columns(names: Sequence[str]) -> BadFile:
    return BadFile(f"it is not a result file: it has no column {' or '.join(names)}")


def _read_bytes(path: Path) -> bytes:
    too_large = BadFile(f"it is larger than {MAX_BYTES // 2**20} MiB, which is the limit")
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise too_large
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadFile(getattr(error, "strerror", None) or str(error)) from None
    if data.startswith(_GZIP):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise BadFile("it is a gzip file that is cut off or damaged") from None
    if len(data) > MAX_BYTES:
        raise too_large
    if data.startswith(_WORKBOOKS):
        raise BadFile("it is a workbook or a zip archive; save the sheet as CSV")
    if not data.strip():
        raise BadFile("it is empty")
    return data


def _decode(data: bytes) -> str:
    # The library ranks readings by how much they look like prose, which rows of figures and error messages do not.
    readings = from_bytes(data, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    texts = map(str, sorted(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
    if (text := next(filter(_HAS_A_WORD.match, texts), None)) is None:
        raise BadFile("it is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > 2 * MAX_ROWS + _TITLE_LINES:  # a blank line may follow each row
        raise _too_many_rows()
    return text


def _too_many_rows() -> BadFile:
    return BadFile(f"it has more than {MAX_ROWS:,} rows, which is the limit")


def _find_header(text: str) -> tuple[str, int]:
    """The first line that names the key columns, and the delimiter under which it does."""
    lacking = list(KEY_COLUMNS)
    for number, line in enumerate(text[: _TITLE_LINES * _LONGEST_HEADER].split("\n", _TITLE_LINES)[:_TITLE_LINES], 1):
        for delimiter in _DELIMITERS if len(line) <= _LONGEST_HEADER else ():
            names = _column_names(line.split(delimiter))
            absent = [column for column in KEY_COLUMNS if column not in names]
            if not absent or line.startswith("format,"):  # a later format may have other columns
                return delimiter, number
            lacking = min(lacking, absent, key=len)
    raise no_such_columns(lacking)


def _column_names(cells: Sequence[str] | NDArray[np.object_]) -> list[str]:
    """`Time (µs)` is `time_us`."""
    return ["_".join(re.findall("[a-z0-9]+", cell.casefold().replace("\u03bc", "u"))) for cell in cells]


def _parse(text: str, delimiter: str, header_line: int) -> tuple[NDArray[np.object_], Integers, Integers]:
    """For each row from the header on: its cells, how many it has, and the line on which it ends."""
    ending = f"{delimiter}{_END}\n"
    data = text.split("\n", header_line - 1)[-1].removesuffix("\n").encode(errors="replace").replace(_END.encode(), b"")
    data = data.replace(b"\n", ending.encode()) + ending.encode()
    places = range(data.count(delimiter.encode(), 0, data.index(b"\n")) + 1 + _SPARE_CELLS)
    if len(places) * data.count(b"\n") > _MOST_CELLS:
        raise BadFile(f"its header has {len(places) - _SPARE_CELLS - 1:,} cells, and its rows far fewer")
    try:
        cells = pd.read_csv(
            io.BytesIO(data), sep=delimiter, names=places, dtype=object, na_filter=False, skipinitialspace=True
        ).to_numpy(copy=True)
    except pd.errors.ParserError as error:
        if cut := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            line = header_line + int(cut[1])
            raise BadFile(f"line {line} is cut off inside a quoted cell; complete or delete it") from None
        if long := re.search(r"in line (\d+), saw (\d+)", str(error)):
            line = header_line + int(long[1]) - 1
            raise BadFile(f"line {line} has {int(long[2]) - 1} cells, far more than the header") from None
        raise BadFile(f"it is not valid CSV: {error}") from None
    widths, heights = (cells == _END).argmax(axis=1), np.ones(len(cells), int)
    cells[np.arange(len(cells)), widths] = ""
    if len(cells) < data.count(b"\n"):  # a quoted cell runs over several lines
        for index, row in enumerate(cells):
            if breaks := "".join(row).count("\n"):
                heights[index], cells[index] = 1 + breaks, [cell.replace(ending, "\n") for cell in row]
    return cells, widths, header_line - 1 + heights.cumsum()


def _data_rows(cells: NDArray[np.object_], header: list[str]) -> Integers:
    """Those that hold something, and are not the header again, as in files that were joined with cat."""

    def holds_data(index: int, op: str) -> bool:
        if op == "op":
            return _column_names(cells[index, 1 : len(header)]) != header[1:]
        return bool(op or "".join(cells[index]).strip())

    ops = cells[:, header.index("op") if "op" in header else 0]
    return np.flatnonzero([index > 0 and holds_data(index, op.strip().lower()) for index, op in enumerate(ops)])


def _require_whole_rows(
    cells: NDArray[np.object_], widths: Integers, lines: Integers, rows: Integers, header: list[str]
) -> None:
    needed = max((place for place, name in enumerate(header) if name), default=0) + 1
    for row in rows[(widths[rows] < needed) | (widths[rows] > len(header))]:
        if widths[row] < needed:
            raise BadFile(f"line {lines[row]} is cut off after {widths[row]} of {needed} cells; complete or delete it")
        if "".join(cells[row, len(header) :]).strip():
            raise BadFile(f"line {lines[row]} has {widths[row]} cells, and the header only {len(header)}")
