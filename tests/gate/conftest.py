import pytest

from kbench.runs.worker.messages import Start


@pytest.fixture
def warm_server(servers):
    """Starts the shared fork server. A gate kills any that it started itself, so each would import torch again."""
    servers.get(Start("cpu", has_user_code=True))
