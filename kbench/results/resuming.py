"""Appends to the result file of an interrupted run. Unlike `writer.py`, this imports the reader, and so pandas."""

from collections.abc import Iterable
from itertools import takewhile

from ..model.outcome import Cause
from .reader import load_results
from .schema import MAX_BYTES, Row
from .writer import HEADER, ResultWriter


class ResumingWriter(ResultWriter):
    """A writer that locks an existing result file and reads its `rows`. It leaves the file unchanged until `go_on`."""

    def _begin(self, rows: Iterable[Row]) -> None:
        with self._abort_on_os_error(self.path), self.path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        self._is_as_written = HEADER.startswith(data[: len(HEADER)])
        # A run that was killed may have left half a row.
        self._size = data.rfind(b"\n") + 1 if self._is_as_written else len(data)
        found = load_results(self.path, may_lack_rows=True, size=self._size).rows if self._size else ()
        self.rows = found[: len(found) - len(list(takewhile(_may_be_the_interruption, reversed(found))))]
        for _ in found[len(self.rows) :]:
            self._size = data.rfind(b"\n", 0, self._size - 1) + 1

    def go_on(self) -> None:
        if not self._is_as_written:  # a spreadsheet saved it, and a row of ours would not fit its columns
            self._start_afresh(self.rows)
            return
        with self._abort_on_os_error(self.path):
            self._file.truncate(self._size)
        if not self._size:
            self._append(HEADER)


def _may_be_the_interruption(row: Row) -> bool:
    """Whether a row's worker may have died of the signal that ended the run, which can reach the worker first."""
    return row.cause == Cause.KILLED or row.error == "SIGTERM"
