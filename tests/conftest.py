import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from kbench.own import interpreter

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


if os.environ.get("TRITON_INTERPRET") == "1":
    interpreter.speed_up()


def pytest_addoption(parser):
    parser.addoption("--suite", default="default", help="the suite of the case tables: smoke, default or full")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
