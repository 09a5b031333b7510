"""Writes rows one at a time, so that whatever stops a run leaves a whole file."""

import csv
import io
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from ..destination import check_path
from ..errors import UsageError
from ..text import one_line
from .schema import COLUMNS, NEEDS_TEXT_MARK, TEXT_MARK, Row

RUNS = Path("results", "runs")
_SIGNATURE = ",".join(COLUMNS[:4]).encode()


def check_destination(text: str) -> Path:
    return check_path(text, "--out", "a kbench result file", _is_result_file)


def _is_result_file(path: Path) -> bool:
    with path.open("rb") as existing:
        return existing.read(len(_SIGNATURE)) == _SIGNATURE


class ResultWriter:
    """Without a path, makes a new file in results/runs. An earlier result at the path is kept as `backup`."""

    def __init__(self, path: Path | None, label: str) -> None:
        self.backup: Path | None = None
        self._size = 0
        try:
            self.path = path or _new_run_file(label)
            if self.path.is_file() and self.path.stat().st_size:
                real = self.path.resolve() if self.path.is_symlink() else self.path
                self.backup = real.replace(real.with_name(f"{real.name}.bak"))
            self._file = self.path.open("wb", buffering=0)
        except OSError as error:
            raise UsageError(f"cannot write {path or RUNS}: {error.strerror}") from None
        self._append(COLUMNS)

    def write(self, row: Row) -> None:
        self._append(_cell(getattr(row, column)) for column in COLUMNS)

    def close(self) -> None:
        self._file.close()

    def _append(self, cells: Iterable[str]) -> None:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(cells)
        data = rest = line.getvalue().encode()
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(self._size)  # leave no half row behind
            raise UsageError(f"cannot write {self.path}: {error.strerror}") from None
        self._size += len(data)


def _new_run_file(label: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    try:
        RUNS.mkdir(parents=True, exist_ok=True)
        return _claim(RUNS, stem)
    except OSError:  # the current directory is not ours to write
        return _claim(Path(tempfile.mkdtemp(prefix="kbench-")), stem)


def _claim(folder: Path, stem: str) -> Path:
    for attempt in count(1):
        path = folder / (f"{stem}.csv" if attempt == 1 else f"{stem}-{attempt}.csv")
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    return path


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str):
        text = one_line(value)
        return TEXT_MARK + text if text.startswith(NEEDS_TEXT_MARK) else text
    return " ".join(map(_cell, value)) if isinstance(value, Iterable) else str(value)
