from functools import partial

import pytest
import torch

from kbench.kernels._shared import fast_path, loop, plans
from kbench.kernels._shared.backends import missing_requirement

from .support import INTERPRETING


def backend_fixture(with_cuda=False, with_triton=True):
    """Returns a fixture over this process's backends. test_interpreted.py runs the same tests under the interpreter."""
    wanted = {"triton": with_triton, "cuda": with_cuda}
    on_gpu = [pytest.param(name, marks=pytest.mark.gpu) for name, is_wanted in wanted.items() if is_wanted]

    @pytest.fixture(scope="session", params=["interpret"] if INTERPRETING else ["cpu", *on_gpu])
    def backend(request):
        if reason := missing_requirement(request.param):
            pytest.skip(reason)
        return request.param

    return backend


backend = backend_fixture()


@pytest.fixture
def device(backend):
    return "cuda" if backend in ("triton", "cuda") else "cpu"


@pytest.fixture
def tensor(device):
    return partial(torch.tensor, device=device)


@pytest.fixture
def new_plans():
    """Drops all launch plans before and after a test that patches a backend."""
    fast_path.forget()
    yield
    fast_path.forget()


@pytest.fixture
def in_python(monkeypatch):
    """Turns every fast path off, as on a machine where none can be built."""
    for each in fast_path._all:
        monkeypatch.setattr(each, "call", fast_path.decline)
        monkeypatch.setattr(each, "_is_tried", True)


@pytest.fixture
def launches_past_a_low_limit(monkeypatch, in_python, new_plans):
    """Lowers the limit of 32-bit indices, and lists the plans that ran."""
    launches, run = [], plans.run
    monkeypatch.setattr(loop, "MAX_INDEX_ELEMENTS", 700)
    monkeypatch.setattr(plans, "run", lambda *args: launches.append(args) or run(*args))
    return launches
