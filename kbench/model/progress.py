"""How a run tells its caller what it is doing."""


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
