"""Reads the table in a CSV file, as kbench, a spreadsheet or a script saved it. Every cell stays text."""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Container, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from .schema import KEY_COLUMNS, MAX_BYTES, MAX_ROWS

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference; Excel saves a plain "CSV" in the last
_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 50  # room for any title that an export puts above the table
_CHUNK_ROWS = 128  # transposed at a time; at about 3 kB of strings each, they stay in the CPU's L2 cache
_GZIP_MAGIC = b"\x1f\x8b"
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # .xlsx and .ods; .xls

_Record = tuple[int, list[str]]  # the line on which a CSV record ends, and its cells


class BadFile(Exception):
    """A result file cannot be read. The message says why, in words that can follow the file's name."""


class NoRows(BadFile):
    """A result file has a header and nothing else."""


class Sheet(NamedTuple):
    """The cells of a CSV file, as text."""

    columns: dict[str, list[str]]
    lines: list[int]  # for each row, the line of the file on which it ends
    delimiter: str


def read_sheet(path: Path, wanted: Container[str], size: int | None = None) -> Sheet:
    """Returns the `wanted` columns of a CSV file, or of its first `size` bytes. Raises BadFile."""
    lines = _split_lines(_decode(_read_bytes(path)[:size]))
    delimiter, header_line = _find_header(lines)
    with closing(_records(lines, delimiter, header_line)) as records:
        _, header = next(records)
        places = _place_columns(header, wanted, header_line)
        sheet = Sheet({name: [] for name in places}, [], delimiter)
        rows = _data_rows(records, header)
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            _append_rows(sheet, places, chunk)
    if not sheet.lines:
        raise NoRows("it has a header and no rows")
    if len(sheet.lines) > MAX_ROWS:
        raise _too_many_rows()
    return sheet


def _append_rows(sheet: Sheet, places: Mapping[str, int], rows: Sequence[_Record]) -> None:
    sheet.lines.extend(line for line, _ in rows)
    columns = list(zip(*(cells for _, cells in rows), strict=False))  # rows may differ in their trailing blank cells
    for name, place in places.items():
        cells = columns[place]
        if cells.count(cells[0]) == len(cells):  # as in most columns; sharing one string saves memory and hashing
            cells = (cells[0],) * len(cells)
        sheet.columns[name].extend(cells)


def missing_columns(names: Sequence[str]) -> BadFile:
    return BadFile(f"it is not a result file: it has no column {' or '.join(names)}")


def _too_many_rows() -> BadFile:
    return BadFile(f"it has more than {MAX_ROWS:,} rows, which is the limit")


def _read_bytes(path: Path) -> bytes:
    """Returns a file's content, decompressed if it is gzipped."""
    too_large = BadFile(f"it is larger than {MAX_BYTES // 2**20} MiB, which is the limit")
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise too_large
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadFile(getattr(error, "strerror", None) or str(error)) from None
    if data.startswith(_GZIP_MAGIC):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise BadFile("it is a gzip file that is cut off or damaged") from None
    if len(data) > MAX_BYTES:
        raise too_large
    if data.startswith(_WORKBOOK_MAGICS):
        raise BadFile("it is a workbook or a zip archive; save the sheet as CSV")
    if not data.strip():
        raise BadFile("it is empty")
    return data


def _decode(data: bytes) -> str:
    # The library's own ranking and threshold go by how much a text looks like prose, which rows of figures do not.
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if match is None or "\0" in str(match)[:4]:  # other encodings decode too, to a text full of NULs
        raise BadFile("it is not text in UTF-8, Windows-1252 or UTF-16 with a BOM; save it as CSV UTF-8")
    return str(match)


def _split_lines(text: str) -> list[str]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") > 2 * MAX_ROWS + _MAX_HEADER_LINE:  # a blank line may follow each row
        raise _too_many_rows()
    return text.split("\n")


def _find_header(lines: Sequence[str]) -> tuple[str, int]:
    """Returns the delimiter and the number of the first line that names the key columns."""
    fewest_absent = list(KEY_COLUMNS)
    for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in _DELIMITERS:
            names = set(map(_column_name, set(line.split(delimiter))))
            absent = [name for name in KEY_COLUMNS if name not in names]
            if not absent or line.startswith("format,"):  # a later format may have other key columns
                return delimiter, number
            fewest_absent = min(fewest_absent, absent, key=len)
    raise missing_columns(fewest_absent)


def _column_name(cell: str) -> str:
    """Returns a header cell in kbench's spelling, such as `time_us` for `Time (µs)`."""
    return "_".join(re.findall("[a-z0-9]+", cell.casefold().replace("\N{GREEK SMALL LETTER MU}", "u")))


def _place_columns(header: Sequence[str], wanted: Container[str], line: int) -> dict[str, int]:
    """Returns the index of each wanted column in the header.

    An exact name wins over another spelling, so that a user's own column "Remarks" may stand beside `remarks`.
    """
    places, exact = {}, set(header)
    for place, cell in enumerate(header):
        name = _column_name(cell)
        if name in wanted and (cell == name or name not in exact):
            if name in places:
                raise BadFile(f"line {line}: there are two columns named {name}")
            places[name] = place
    if not places:
        raise missing_columns(KEY_COLUMNS)
    return places


def _records(lines: Sequence[str], delimiter: str, first_line: int) -> Generator[_Record, None, None]:
    """Yields each CSV record from `first_line` on, with the number of the line on which it ends."""
    with_ends = (f"{line}\n" for line in lines[first_line - 1 :])
    reader = csv.reader(with_ends, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line - 1
    earlier_limit = csv.field_size_limit(MAX_BYTES)  # the limit is global, and kbench may write longer cells
    try:
        for cells in reader:
            line = first_line - 1 + reader.line_num
            yield line, cells
    except csv.Error as error:
        if "end of data" in str(error):
            raise BadFile(f"line {line + 1} is cut off inside a quoted cell; complete or delete it") from None
        raise BadFile(f"line {line + 1} is not valid CSV: {error}") from None
    finally:
        csv.field_size_limit(earlier_limit)


def _data_rows(records: Iterator[_Record], header: Sequence[str]) -> Iterator[_Record]:
    """Yields the records that hold data, and raises BadFile at one that has too few or too many cells.

    Blank rows are left out, and so is a repeated header, as in files that were joined with cat.
    """
    needed = max(place for place, cell in enumerate(header) if _column_name(cell)) + 1
    repeated_header = list(header[1:])  # the first cell may have another file's BOM
    for line, cells in records:
        if not any(map(str.strip, cells)) or (repeated_header and cells[1:] == repeated_header):
            continue
        if len(cells) < needed:
            raise BadFile(f"line {line} is cut off after {len(cells)} of {needed} cells; complete or delete it")
        if any(map(str.strip, cells[len(header) :])):
            raise BadFile(f"line {line} has {len(cells)} cells, and the header only {len(header)}")
        yield line, cells
