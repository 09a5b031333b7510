"""How a run tells its caller what it is doing."""


class Progress:
    """This one keeps silent. The command line has one that draws."""

    def note(self, text: str) -> None:
        """Something that the user should know, such as a backend that was left out."""

    def begin(self, total: int, done: int = 0) -> None:
        """A pass over `total` rows starts."""

    def advance(self) -> None:
        """One more row is done."""

    def doing(self, what: str) -> None:
        """What is being waited for."""
