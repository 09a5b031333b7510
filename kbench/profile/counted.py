"""The program that ncu runs. It reads pickled jobs from its input, and makes one profiled call of each."""

import pickle
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import torch

from .._compat.runtime import stall_current_stream
from ..model.job import Job
from ..model.outcome import Stage
from ..runner import Runner
from ..timing.measure import exclusively, timed_calls
from ..timing.rounds import no_turns
from .timeline import checker_of


def main(jobs: Sequence[Job]) -> None:
    torch.cuda.set_device(jobs[0].device)
    runner = Runner(jobs[0])
    for job in jobs:
        (checker := checker_of(runner, job)).fixture.set_up()
        with ExitStack() as stack:
            call = timed_calls(checker, stack).kernel
            stack.enter_context(exclusively(checker.fixture, Stage.TIMING, no_turns))
            call.prepare_and_run()  # which compiles and tunes
            call.prepare()
            torch.cuda.synchronize()
            with torch.cuda.profiler.profile():
                stall_current_stream(1)
                call.run()
                torch.cuda.synchronize()


if __name__ == "__main__":
    main(pickle.load(sys.stdin.buffer))
