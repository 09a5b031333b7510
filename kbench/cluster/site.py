"""A Ray cluster as the site of a run."""

import uuid
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .. import catalog
from ..commit import commit_of
from ..results.schema import Key, Row
from ..runner.plan import Plan
from ..runner.run import Announce, Settings
from ..selection import Selection
from .connection import Slot, connect, slots
from .lane import RayLane, Shared
from .node import Node
from .parcel import pack


class Cluster:
    """A lane for each worker. The first of them makes the plan, so this machine needs no GPU."""

    def __init__(self, selection: Selection, settings: Settings, address: str) -> None:
        self._selection, self._settings = selection, settings
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="kbench-")))
            self._arguments = (pack(selection, folder), settings, uuid.uuid4().hex)
            commits = cache(self._commit_of)
            stack.callback(ray.shutdown)  # which ends the workers
            connect(address, folder)
            self._slots = slots(selection.device, settings.timed)
            self._shared = Shared(commit_of=lambda key: commits(key[0], key[2]))
            self._first = self._lane(self._slots[0])
            self.plan: Plan = replace(self._first.ask("plan"), selection=selection)
            self.close = stack.pop_all().close

    def start(self, plan: Plan, announce: Announce) -> list[RayLane]:
        self._shared.announce = announce
        return [self._first, *map(self._lane, self._slots[1 : plan.size])]

    def outline(self, key: Key) -> Row:
        row: Row = self._first.ask("outline", key)
        return row

    def compile_ahead(self, keys: Collection[Key], announce: Announce) -> None:
        """Each machine does that before its first row."""
        self._shared.to_compile = set(keys)

    def _lane(self, slot: Slot) -> RayLane:
        return RayLane(partial(self._actor, slot), self._shared)

    def _actor(self, slot: Slot) -> Any:
        options: dict[str, Any] = {"num_gpus": slot.gpus, "num_cpus": slot.cpus}
        if slot.node:
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(slot.node, soft=True)
        return ray.remote(Node).options(**options).remote(*self._arguments, slot)

    def _commit_of(self, op: str, backend: str) -> str:
        """The copies on the cluster are in no checkout."""
        selection, ours = self._selection, catalog.tables().get(op)
        impls = [Path(each.source) for each in selection.impls_for(op) if each.name == backend and each.is_file]
        tables = [file for path in map(Path, selection.cases) for file in [path, *sorted(path.glob("*.py"))]]
        sources = [*impls, *filter(Path.is_file, tables)] if selection.has_own_code else [ours and ours.file]
        return commit_of(sources[0]) if sources and sources[0] else ""
