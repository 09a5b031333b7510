"""What a Ray worker does: the same as a run on its own machine, one row at a time."""

import os
import sys
from collections.abc import Collection

from filelock import FileLock

from ..errors import Halted
from ..results.schema import KILLED, Key, Row
from ..runner.plan import Plan
from ..runner.run import Run, Settings
from ..runner.sites import ThisMachine
from .connection import Slot
from .parcel import Parcel


class Node:
    """The kernels run in processes of their own here too, so that a crash is a row and no lost worker."""

    def __init__(self, parcel: Parcel, settings: Settings, run_id: str, slot: Slot) -> None:
        self._selection, start, roots = parcel.unpack()
        self._settings = settings
        self._site: ThisMachine | None = None
        self._run: Run | None = None
        start.mkdir(parents=True, exist_ok=True)
        sys.path[:] = [*map(os.path.abspath, sys.path), *map(str, roots)]
        os.chdir(start)
        self._compiled = start / f".compiled-{run_id}"
        if not slot.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if slot.node:
            os.environ.pop("OMP_NUM_THREADS", None)  # Ray's count would include hyperthreads

    def plan(self) -> Plan:
        return self._started_site().plan

    def compile_ahead(self, keys: Collection[Key]) -> None:
        """Once on each machine. Its other workers wait, as their timings would be disturbed."""
        site = self._started_site()
        with FileLock(self._compiled.with_suffix(".lock")):
            if not self._compiled.exists():
                site.compile_ahead(keys, lambda doing: None)
                self._compiled.touch()

    def outline(self, key: Key) -> Row:
        return self._run_with(key).outline(key)

    def row(self, key: Key) -> Row:
        run = self._run_with(key)
        row = run.row(key)
        if row.detail.startswith(KILLED):  # had that been while it started, the run would give up on every case
            run.close()
            self._run = None
        return row

    def _started_site(self) -> ThisMachine:
        self._site = self._site or ThisMachine(self._selection, self._settings, ())
        return self._site

    def _run_with(self, key: Key) -> Run:
        site = self._started_site()
        self._run = self._run or site.start(site.plan, lambda doing: None)[-1]
        if key not in self._run.work:
            raise Halted(f"one of the cluster's machines cannot run {' '.join(key)}: {'; '.join(site.plan.notes)}")
        return self._run
