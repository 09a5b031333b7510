from functools import partial

import pytest
import torch

from kbench.kernels._shared import shortcuts
from kbench.kernels._shared.backends import missing_requirement

from .support import INTERPRETING


def backend_fixture(with_cuda=False, with_triton=True):
    """Each backend of this process. test_interpreted.py runs the same tests in an interpreting one."""
    on_gpu = [pytest.param(name, marks=pytest.mark.gpu) for name in ["triton"] * with_triton + ["cuda"] * with_cuda]

    @pytest.fixture(scope="session", params=["interpret"] if INTERPRETING else ["cpu", *on_gpu])
    def backend(request):
        if reason := missing_requirement(request.param):
            pytest.skip(reason)
        return request.param

    return backend


backend = backend_fixture()


@pytest.fixture(scope="session")
def device(backend):
    return "cuda" if backend in ("triton", "cuda") else "cpu"


@pytest.fixture
def tensor(device):
    return partial(torch.tensor, device=device)


@pytest.fixture
def launches_past_a_low_limit(backend, monkeypatch):
    """Lowers the limit of Triton's 32-bit indices, and lists the launches."""
    if backend == "cpu":
        pytest.skip("the C++ indexes in 64 bits")
    from kbench.kernels._shared import triton_host

    launches, launch = [], triton_host.launch
    monkeypatch.setattr(triton_host, "INDEX_LIMIT", 700)
    monkeypatch.setattr(triton_host, "launch", lambda *args, **kwargs: launches.append(args) or launch(*args, **kwargs))
    return launches


@pytest.fixture(autouse=True)
def no_shortcuts():
    """A test that patches a backend must neither meet an earlier test's shortcut nor leave one."""
    shortcuts.forget()
    yield
    shortcuts.forget()
