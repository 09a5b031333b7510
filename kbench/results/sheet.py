"""Finds the table in a CSV, however a spreadsheet or a script saved it. Every cell is still text."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from .schema import KEY_COLUMNS, MAX_BYTES, MAX_ROWS

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_LONGEST_HEADER = 2**16
_ROWS_AT_A_TIME = 200  # few enough to stay in the cache
_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class BadFile(Exception):
    """What is wrong, in words that can follow the file's name."""


class NoRows(BadFile):
    pass


class Sheet(NamedTuple):
    columns: dict[str, list[str]]  # those that were wanted
    lines: list[int]  # where each row ends in the file
    delimiter: str


def read_sheet(path: Path, wanted: Container[str], size: int | None = None) -> Sheet:
    """With `size`, only that many bytes count."""
    data = _read_bytes(path)[:size]
    text = _decode(data)
    delimiter, header, header_line = _find_header(text)
    places = {name: place for place, name in enumerate(header) if name in wanted}
    if twice := [name for name in places if header.count(name) > 1]:
        raise BadFile(f"line {header_line}: there are two columns named {twice[0]}")

    sheet = Sheet({name: [] for name in places}, [], delimiter)
    records = _records(text, delimiter, header, header_line)
    last_cells: Sequence[str] = ()
    while chunk := list(islice(records, _ROWS_AT_A_TIME)):
        sheet.lines.extend(line for line, _ in chunk)
        if len(sheet.lines) > MAX_ROWS:
            raise BadFile(f"it has more than {MAX_ROWS:,} rows, which is the limit")
        cells = list(zip(*(record for _, record in chunk), strict=False))
        last_cells = [*last_cells[-_ROWS_AT_A_TIME:], *cells[-1]]
        for name, place in places.items():
            column = cells[place]
            # Most columns describe the run, and one copy of that is enough.
            sheet.columns[name] += column[:1] * len(column) if is_constant(column) else column
    # A cut in the very last cell leaves a whole row, but kbench's last columns repeat their values.
    unended = header[-1] in ("started", "suite", "code") and not data.rstrip(b"\0").endswith((b"\n", b"\r"))
    if unended and any(cell != last_cells[-1] and cell.startswith(last_cells[-1]) for cell in last_cells):
        raise BadFile(f"line {sheet.lines[-1]} is cut off in its last cell; complete or delete it")
    return sheet


def is_constant(cells: Sequence[str]) -> bool:
    return cells[0] == cells[-1] and cells.count(cells[0]) == len(cells)


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise _too_large()
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadFile(getattr(error, "strerror", None) or str(error)) from None
    if data.startswith(_GZIP):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise BadFile("it is a gzip file that is cut off or damaged") from None
    if len(data) > MAX_BYTES:
        raise _too_large()
    if data.startswith(_WORKBOOKS):
        raise BadFile("it is a workbook or a zip archive; save the sheet as CSV")
    if data.count(b"\n") > 2 * MAX_ROWS + _TITLE_LINES:  # a blank line may follow each row
        raise BadFile(f"it has more than {MAX_ROWS:,} rows, which is the limit")
    if not data.strip():
        raise BadFile("it is empty")
    return data


def _too_large() -> BadFile:
    return BadFile(f"it is larger than {MAX_BYTES // 2**20} MiB, which is the limit")


def _decode(data: bytes) -> TextIO:
    encoding: str = json.detect_encoding(data)  # UTF-8, -16 or -32, with or without a BOM
    if encoding == "utf-8" and not data.isascii():
        try:
            data.decode(encoding)
        except UnicodeDecodeError:
            encoding = "cp1252"  # Excel's plain "CSV"
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace")


def _find_header(text: TextIO) -> tuple[str, list[str], int]:
    """Reads up to the first line that names the key columns, under any delimiter."""
    lacking = list(KEY_COLUMNS)
    for number in range(1, _TITLE_LINES + 1):
        line = text.readline(_LONGEST_HEADER).replace("\0", "")
        for delimiter in _DELIMITERS:
            names = _column_names(next(csv.reader([line], delimiter=delimiter), []))
            absent = [column for column in KEY_COLUMNS if column not in names]
            if not absent or line.startswith("format,"):  # a later format may have other columns
                return delimiter, names, number
            lacking = min(lacking, absent, key=len)
    raise no_such_columns(lacking)


def no_such_columns(names: Sequence[str]) -> BadFile:
    return BadFile(f"it is not a result file: it has no column {' or '.join(names)}")


def _column_names(cells: Sequence[str]) -> list[str]:
    """`Time (µs)` is `time_us`."""
    return ["_".join(re.findall("[a-z0-9]+", cell.casefold().replace("\u03bc", "u"))) for cell in cells]


def _records(text: TextIO, delimiter: str, header: list[str], header_line: int) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with a cell for every named column."""
    width = max(place for place, name in enumerate(header) if name) + 1
    op = header.index("op") if "op" in header else 0
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line
    try:
        for record in reader:
            line = header_line + reader.line_num
            if len(record) <= op or not record[op].strip():
                if not "".join(record).strip():
                    continue
            elif record[op].strip().lower() == "op" and _column_names(record)[1:] == header[1:]:
                continue  # files joined with cat
            if len(record) < width:
                raise BadFile(f"line {line} is cut off after {len(record)} of {width} cells; complete or delete it")
            if len(record) > len(header) and "".join(record[len(header) :]).strip():
                raise BadFile(f"line {line} has {len(record)} cells, and the header only {len(header)}")
            yield line, record
    except csv.Error as error:
        if "unexpected end of data" in str(error):
            raise BadFile(f"line {line + 1} is cut off inside a quoted cell; complete or delete it") from None
        raise BadFile(f"line {header_line + reader.line_num} is not valid CSV: {error}") from None
