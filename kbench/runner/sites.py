"""Where a run's rows are measured."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from typing import Protocol

from ..results.schema import Key, Row
from ..selection import Selection
from .compilers import compile_ahead
from .lanes import Lane
from .offers import choose_device
from .plan import Plan
from .plan_apart import plan_safely
from .run import Announce, Run, Settings


class Site(Protocol):
    plan: Plan  # of the whole selection, as the site's machines can run it

    def start(self, plan: Plan, announce: Announce) -> Sequence[Lane]: ...

    def outline(self, key: Key) -> Row:
        """A row's account of the run and the machine, with nothing measured."""

    def compile_ahead(self, keys: Collection[Key], announce: Announce) -> None: ...

    def close(self) -> None: ...


class ThisMachine:
    """A lane for each device."""

    def __init__(self, selection: Selection, settings: Settings, devices: Sequence[str]) -> None:
        self._devices = list(map(choose_device, devices))
        self._settings = settings
        self.plan = plan_safely(selection)
        self._runs: list[Run] = []
        self._stack = ExitStack()

    def start(self, plan: Plan, announce: Announce) -> list[Run]:
        parts = [plan.on(device) for device in self._devices] if len(self._devices) > 1 else [plan]
        for part in parts[: plan.size]:
            self._runs.append(self._stack.enter_context(closing(Run(part, self._settings, announce))))
        return self._runs

    def outline(self, key: Key) -> Row:
        return self._runs[0].outline(key)

    def compile_ahead(self, keys: Collection[Key], announce: Announce) -> None:
        compile_ahead(self.plan.only(keys), self._settings, announce)

    def close(self) -> None:
        self._stack.close()


def open_site(selection: Selection, settings: Settings, devices: Sequence[str], ray: str | None) -> Site:
    if ray is None:
        return ThisMachine(selection, settings, devices)
    from ..cluster.site import Cluster

    return Cluster(selection, settings, ray.strip())
