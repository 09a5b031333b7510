"""Writes a result file row by row, so that a run that is interrupted leaves only complete rows."""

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
from .destination import check_path, open_locked, replace_file
from .schema import COLUMNS, COLUMNS_BY_NAME, MAX_BYTES, Row

RUNS = Path("results", "runs")
HEADER = f"{','.join(COLUMNS)}\n".encode()
_SIGNATURE = ",".join(COLUMNS[:4]).encode()  # how every file that kbench wrote begins


def check_destination(text: str, to_resume: bool = False) -> Path:
    """Returns the path of `--out`, which may replace only an earlier result file.

    A file to resume may have been saved by a spreadsheet, so its content is left for the reader to check.
    """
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
    """Whether a path is a plain, writable result file to which the user has added no column."""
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
        with self._abort_on_os_error(path or RUNS):
            self.path = path or _new_run_file(label)
            self._file = open_locked(self.path)
        try:
            self._begin(rows)
        except BaseException:
            self.close()
            raise

    def write(self, row: Row) -> None:
        self._append(_format_row(row))

    def revise(self, rows: Sequence[Row]) -> bool:
        """Atomically replaces the file's last rows, and returns whether it could. No row may be written afterwards."""
        try:
            kept = self.path.read_bytes().splitlines(keepends=True)[: -len(rows)]
            replace_file(self.path, b"".join([*kept, *map(_format_row, rows)]))
        except OSError:  # as for a file that is mounted by itself; the rows that it has are sound
            return False
        return True

    def go_on(self) -> None:
        """Prepares the file for new rows, once the run is known to match it. Only a resumed file needs this."""

    def close(self) -> None:
        self._file.close()

    def _begin(self, rows: Iterable[Row]) -> None:
        self._start_afresh(rows)

    def _start_afresh(self, rows: Iterable[Row]) -> None:
        """Moves any earlier file to its backup, and writes the header and `rows`. If that fails, it is moved back."""
        real = self.path.resolve() if self.path.is_symlink() else self.path
        with self._abort_on_os_error(self.path), ExitStack() as undo:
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
        with self._abort_on_os_error(self.path):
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
    def _abort_on_os_error(path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunAborted(f"cannot write {path}: {error.strerror}") from None


def _format_row(row: Row) -> bytes:
    cells = []
    for name, column in COLUMNS_BY_NAME.items():
        value = getattr(row, name)
        cells.append("" if value is None else column.cell_type.write(value))
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def _new_run_file(label: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    try:
        RUNS.mkdir(parents=True, exist_ok=True)
        return _create_unique(RUNS, stem)
    except OSError:  # the current directory is not ours to write
        return _create_unique(Path(tempfile.mkdtemp(prefix="kbench-")), stem)


def _create_unique(folder: Path, stem: str) -> Path:
    for attempt in count(1):
        path = folder / (f"{stem}.csv" if attempt == 1 else f"{stem}-{attempt}.csv")
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    return path
