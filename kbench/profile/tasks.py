"""The work that a profile sends to a worker. The session's process pickles these, so they import torch when called."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ..model.detail import describe
from ..model.job import Job
from ..model.profile import Axes, Failed, Finished, Profile, Tried, Trying, Tuning

if TYPE_CHECKING:
    from ..runner import Runner


def take_timeline(runner: "Runner", job: Job) -> Iterator[Profile | Failed]:
    from .timeline import profile_of

    try:
        yield profile_of(runner, job)
    except Exception as error:
        yield _failure(error, runner, job)


def tune(
    axes: Axes, slowest: list[str], lost: Mapping[Trying, Tried], runner: "Runner", job: Job
) -> Iterator[Trying | Tuning | Failed | Finished | None]:
    """Tries the configurations of `axes`, or each autotuner's if that is empty. Yields None as a sign of life."""
    from .tuning import tunings_of

    try:
        yield from tunings_of(runner, job, axes, slowest, lost)
    except Exception as error:
        yield _failure(error, runner, job)
    if runner.is_process_sound:
        yield Finished()


def _failure(error: Exception, runner: "Runner", job: Job) -> Failed:
    """Describes an error. The runner also finds out whether the device still works."""
    from .timeline import checker_of

    return Failed(describe(runner.outcome_of(error, checker_of(runner, job).fixture)))
