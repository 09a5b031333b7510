"""The driver's handle on one Ray worker, which it replaces when it is lost."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from ..errors import Halted, UsageError
from ..results.schema import KILLED, Key, Row
from ..runner.lanes import TryAgain
from ..runner.run import Announce
from ..runner.worker import Cancelled
from ..text import one_line

ATTEMPTS = 3
_POLL_S = 0.5


@dataclass
class Shared:
    """What the lanes of one run have in common."""

    announce: Announce = lambda doing: None
    commit_of: Callable[[Key], str] = lambda key: ""
    to_compile: set[Key] = field(default_factory=set)
    losses: Counter[Key] = field(default_factory=Counter)


class _Lost(Exception):
    pass


class RayLane:
    def __init__(self, make_actor: Callable[[], Any], shared: Shared) -> None:
        self._make_actor, self._shared = make_actor, shared
        self._actor, self._is_ready = make_actor(), False
        self._cancelled = Event()

    def wait_until_free(self) -> None:
        """This lasts for as long as the cluster has no room for the worker, and the other lanes do its share."""
        if not self._is_ready:
            self.ask("compile_ahead", self._shared.to_compile)
            self._is_ready = True

    def row(self, key: Key) -> Row:
        """A kernel that gets its process killed every time ends as an error, as it would on one machine."""
        shared = self._shared
        shared.announce(f"{key[0]} {key[2]} {key[1]}")
        if shared.losses[key] >= ATTEMPTS:
            detail = f"{KILLED}, and Ray's own too, in the last of {ATTEMPTS} attempts"
            outline: Row = self.ask("outline", key)
            return replace(outline, status="error", detail=detail, commit=shared.commit_of(key))
        try:
            row: Row = self._ask_once("row", key)
        except _Lost:
            shared.losses[key] += 1
            raise TryAgain from None
        if row.detail.startswith(KILLED) and shared.losses[key] + 1 < ATTEMPTS:
            shared.losses[key] += 1
            raise TryAgain
        return replace(row, commit=shared.commit_of(key))

    def ask(self, method: str, *arguments: Any) -> Any:
        for _ in range(ATTEMPTS):
            try:
                return self._ask_once(method, *arguments)
            except _Lost as loss:
                cause = str(loss)
        raise Halted(f"a worker of the cluster failed {ATTEMPTS} times in a row: {cause}")

    def cancel(self) -> None:
        self._cancelled.set()

    def _ask_once(self, method: str, *arguments: Any) -> Any:
        try:
            answer = getattr(self._actor, method).remote(*arguments)
            while not self._cancelled.is_set():
                try:
                    return ray.get(answer, timeout=_POLL_S)
                except GetTimeoutError:
                    pass
        except RayError as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, UsageError):
                raise error.cause from None
            self._actor, self._is_ready = self._make_actor(), False
            raise _Lost(one_line(str(error).strip().rpartition("\n")[2], 300)) from None
        raise Cancelled
