"""The work that a profile sends to a worker. The session's process pickles these, so they import torch when called."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ..model.job import Job
from ..model.profile import Axes, Failed, Profile, Tried, Trying, Tuning

if TYPE_CHECKING:
    from ..runner import Runner


def take_timeline(runner: "Runner", job: Job) -> Iterator[Profile | Failed]:
    from ..loading.tracebacks import message
    from .timeline import profile_of

    try:
        yield profile_of(runner, job)
    except Exception as error:
        yield Failed(f"{type(error).__name__}: {message(error)}")


def tune(
    axes: Axes, slowest: list[str], lost: Mapping[Trying, Tried], runner: "Runner", job: Job
) -> Iterator[Trying | Tuning | Failed | None]:
    """Tries the configurations of `axes`, or with none those of each autotuner. Yields None as a sign of life."""
    from ..loading.tracebacks import message
    from .tuning import tunings_of

    try:
        yield from tunings_of(runner, job, axes, slowest, lost)
    except Exception as error:
        yield Failed(f"{type(error).__name__}: {message(error)}")
