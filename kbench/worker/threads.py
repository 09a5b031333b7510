"""The CPU threads of a worker.

Two OpenMP threads that land on one core stall every call for milliseconds, so a worker that times binds them. OpenMP
reads that setting once, as torch is imported, and at once binds the main thread. So the fork server is started with
it, and frees the main thread until a worker asks.
"""

import os
import sys

BINDING = {"OMP_PROC_BIND": "spread", "OMP_PLACES": "cores"}

_first_place: set[int] = set()


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set()


def free_main_thread(cores: set[int]) -> None:
    """`cores` are those that were allowed before torch was imported."""
    if (bound_to := allowed_cores()) != cores:
        _first_place.update(bound_to)
        os.sched_setaffinity(0, cores)


def use(count: int, bound: bool = False) -> None:
    import torch

    os.environ["OMP_NUM_THREADS"] = str(count)  # for any other OpenMP library that a kernel loads
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    if bound:
        os.environ.update(BINDING | os.environ)
        if _first_place:
            os.sched_setaffinity(0, _first_place)
