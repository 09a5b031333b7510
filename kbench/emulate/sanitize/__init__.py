"""Finds a Triton kernel's GPU faults with no GPU: out-of-bounds accesses, data races, int32 overflow, bad tuning.

After `install()`, every launch goes in, and its faults come out in the report of `emulate.recording`.
`addresses.check_addresses` checks a case that is too large to run, and `run_program.sanitize` a whole program.
"""

import importlib.util
import os
import warnings
from functools import cache

from ..launchable import TARGET


@cache
def install() -> None:
    """Makes Triton kernels run on the CPU, with launches and accesses checked. Call it before Triton is imported."""
    if not importlib.util.find_spec("triton"):
        return
    os.environ["TRITON_INTERPRET"] = "1"
    from .. import autotuners
    from ..interpreter import kernels
    from ..launchable.checks import accepted_launch
    from . import launches

    kernels.install(accepted_launch, launches.execute)
    autotuners.steer(autotuners.TunedCall.launch_first_that_fits)


@cache
def install_with_card() -> None:
    """Installs the sanitizer, and makes `torch.cuda` and Triton's driver answer as an H100 would."""
    install()
    if importlib.util.find_spec("triton"):
        from ..fake_gpu import card

        card.install(TARGET)


@cache
def install_for_a_program() -> None:
    """Installs the sanitizer and the whole fake GPU, under which a program that asks for `cuda` runs unchanged."""
    install_with_card()
    from .. import autotuners
    from ..fake_gpu import whole_program
    from .tuning import EveryConfiguration

    autotuners.steer(EveryConfiguration())
    whole_program.install()
    warnings.filterwarnings("ignore", ".*CUDA is not available")


def is_installed_for_a_program() -> bool:
    return bool(install_for_a_program.cache_info().currsize)
