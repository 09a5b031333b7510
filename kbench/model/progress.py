"""How a run tells its caller what it is doing."""

from typing import NamedTuple


class Activity(NamedTuple):
    """A step of kbench's own work on a case, which a worker reports as it begins."""

    text: str  # such as "piece 3 of 8: the reference in float64"


class Progress:
    """Receives a run's progress, and shows nothing. The command line has a subclass that draws it."""

    def note(self, text: str) -> None:
        """Tells the user a fact about the run, such as a backend that was left out."""

    def begin(self, total: int, done: int = 0) -> None:
        """Starts a pass over `total` rows."""

    def advance(self) -> None:
        """Counts one more row as done."""

    def doing(self, what: str) -> None:
        """Names the step that the run is waiting for."""

    def lingering(self, job: str, activity: str, seconds: float) -> None:
        """Says what a job is doing that has already taken so many seconds. It is called about once a second."""
