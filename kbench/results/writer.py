"""Writes rows one at a time, so that whatever stops a run leaves a whole file."""

import csv
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from ..model.errors import RunAborted, UsageError
from ..model.text import one_line
from .destination import check_path, replace_file
from .lock import open_locked
from .schema import COLUMNS, MAX_BYTES, NEEDS_TEXT_MARK, TEXT_MARK, Row

RUNS = Path("results", "runs")
HEADER = f"{','.join(COLUMNS)}\n".encode()
_SIGNATURE = ",".join(COLUMNS[:4]).encode()


def check_destination(text: str, to_resume: bool = False) -> Path:
    """A file to resume is judged when it is read."""
    path = check_path(text, "--out", "a kbench result file", lambda path: to_resume or _is_result_file(path))
    if to_resume and path.exists() and not path.is_file():
        raise UsageError(f"cannot resume {path}: it is not a regular file")
    return path


def _is_result_file(path: Path) -> bool:
    with path.open("rb") as existing:
        return existing.read(len(_SIGNATURE)) == _SIGNATURE


def _backup_path(path: Path) -> Path:
    """Returns FILE.bak, or FILE.2.bak and so on if that name holds anything but a result file as kbench wrote it."""
    for number in count(1):
        backup = path.with_name(f"{path.name}.bak" if number == 1 else f"{path.name}.{number}.bak")
        if not os.path.lexists(backup) or _is_replaceable(backup):
            break
    return backup


def _is_replaceable(backup: Path) -> bool:
    if backup.is_symlink() or not backup.is_file() or not os.access(backup, os.R_OK | os.W_OK):
        return False
    with backup.open("rb") as file:
        header = file.readline(len(HEADER) + 1)
    return header.startswith(_SIGNATURE) and set(header.rstrip().split(b",")) <= set(HEADER.rstrip().split(b","))


class ResultWriter:
    """Writes rows to a result file, which is a new one in results/runs if no path is given.

    An earlier result at the path is kept as `backup`.
    """

    def __init__(self, path: Path | None, label: str, rows: Iterable[Row] = ()) -> None:
        self.backup: Path | None = None
        self.rows: Sequence[Row] = ()  # of the run that is resumed
        with self._naming_errors(path or RUNS):
            self.path = path or _new_run_file(label)
            self._file = open_locked(self.path)
        try:
            self._begin(rows)
        except BaseException:
            self.close()
            raise

    def write(self, row: Row) -> None:
        self._append(_line(row))

    def revise(self, rows: Sequence[Row]) -> bool:
        """Puts these in the place of as many last rows at one stroke, if it can. Nothing may be written after them."""
        try:
            kept = self.path.read_bytes().splitlines(keepends=True)[: -len(rows)]
            replace_file(self.path, b"".join([*kept, *map(_line, rows)]))
        except OSError:  # as for a file that is mounted by itself; the rows that it has are sound
            return False
        return True

    def go_on(self) -> None:
        """The run is known to fit the file. Only one that is resumed has waited for that."""

    def close(self) -> None:
        self._file.close()

    def _begin(self, rows: Iterable[Row]) -> None:
        self._start_afresh(rows)

    def _start_afresh(self, rows: Iterable[Row]) -> None:
        """If the new file cannot be begun, the earlier one goes back to its place."""
        real = self.path.resolve() if self.path.is_symlink() else self.path
        with self._naming_errors(self.path), ExitStack() as undo:
            if self.path.is_file() and self.path.stat().st_size:
                self.backup = real.replace(_backup_path(real))
                with self._file:
                    try:
                        self._file = open_locked(self.path)
                    except OSError:
                        self.backup.replace(real)
                        raise
                undo.callback(self.backup.replace, real)
            elif self.path.is_file():
                undo.callback(real.unlink)  # a part of the rows could be taken for all of them
            self._size = 0
            self._append(HEADER)
            for row in rows:
                self.write(row)
            undo.pop_all()

    def _append(self, line: bytes) -> None:
        if self._size + len(line) > MAX_BYTES:
            raise UsageError(
                f"cannot write {self.path}: a result file holds {MAX_BYTES // 2**20} MiB; split the rows with --shard"
            )
        with self._naming_errors(self.path):
            try:
                rest = line
                while rest:
                    rest = rest[self._file.write(rest) :]
            except BaseException:
                with suppress(OSError):
                    self._file.truncate(self._size)  # leave no half row behind
                raise
        self._size += len(line)

    @staticmethod
    @contextmanager
    def _naming_errors(path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunAborted(f"cannot write {path}: {error.strerror}") from None


def _line(row: Row) -> bytes:
    cells, line = {column: getattr(row, column) for column in COLUMNS}, io.StringIO()
    cells["first_index"] = None if row.first_index is None else str(list(row.first_index))
    csv.writer(line, lineterminator="\n").writerow(map(_cell, cells.values()))
    return line.getvalue().encode()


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
