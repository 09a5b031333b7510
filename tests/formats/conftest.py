import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """These tests check tiny tensors. On a busy machine, OpenMP's threads wait for each other at every operator."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
