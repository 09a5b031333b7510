"""Finds a Triton kernel's GPU faults with no GPU: stray accesses, races, int32 overflow and faults of its tuning."""

import importlib.util
import os
from functools import cache

from ...model.targets import TARGETS

TARGET = TARGETS["sm_90"]  # what a wrapper is told when it asks about the card


@cache
def install() -> None:
    """Triton kernels then run under the interpreter, and are watched. Call this before any is imported."""
    if not importlib.util.find_spec("triton"):
        return
    os.environ["TRITON_INTERPRET"] = "1"
    from .. import autotuners
    from ..interpreter import kernels
    from . import launches

    kernels.install(launches.execute)
    autotuners.steer(autotuners.TunedCall.launch_first_that_fits)


@cache
def install_with_card() -> None:
    """As `install`, and a wrapper may ask about the card."""
    install()
    if importlib.util.find_spec("triton"):
        from ..fake_gpu import card

        card.install(card.FakeDriver(TARGET))
