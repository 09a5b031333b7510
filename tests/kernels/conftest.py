from functools import partial

import pytest
import torch

from kbench.kernels._shared import shortcuts
from kbench.kernels._shared.backends import missing_requirement

from .support import INTERPRETING

BACKENDS = ["interpret"] if INTERPRETING else ["cpu", pytest.param("triton", marks=pytest.mark.gpu)]


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request):
    """Each backend of this process. test_interpreted.py runs the same tests in an interpreting one."""
    if reason := missing_requirement(request.param):
        pytest.skip(reason)
    return request.param


@pytest.fixture(scope="session")
def device(backend):
    return "cuda" if backend in ("triton", "cuda") else "cpu"


@pytest.fixture
def tensor(device):
    return partial(torch.tensor, device=device)


@pytest.fixture(autouse=True)
def no_shortcuts():
    """A test that patches a backend must neither meet an earlier test's shortcut nor leave one."""
    shortcuts.forget()
    yield
    shortcuts.forget()
