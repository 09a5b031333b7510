"""`pytest --kbench`: audits a kernel library's own tests. docs/pytest.md says what it finds.

While a test runs, `watching` records its operators on a `graph.tape.Tape` and guards its allocations, and
`comparisons` notes each comparison of tensors. Afterwards `references` recovers the graph behind torch's side,
`verdicts` judges the kernel's side, and `assertions` tries the test's own criterion on other results. `plugin` ties
these to pytest, and `summary` prints the findings. pytest always imports this module, so it imports none of them.
"""

import importlib.util
import os

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kbench", "auditing tests of kernels")
    group.addoption("--kbench", action="store_true", help="Judge the kernel's side of each comparison of tensors.")
    strict = "As --kbench, and also fail a vacuous assertion, or an fp32 kernel that is only as accurate as TF32."
    group.addoption("--kbench-strict", action="store_true", help=strict)
    out = "As --kbench, and write a row for each comparison, which `kbench report` shows."
    group.addoption("--kbench-out", metavar="FILE.csv", help=out)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Prepares torch before any conftest.py uses it, with a fake GPU on a machine that has no real one."""
    if not _is_wanted(early_config.known_args_namespace):
        return
    import torch

    from .._compat.aten_overrides import keep_replaced_kernels

    if torch.cuda.is_available() or not importlib.util.find_spec("triton"):
        keep_replaced_kernels()
        return
    from ..emulate import fake_gpu, sanitize

    os.environ.update(fake_gpu.ENVIRONMENT)
    sanitize.install_for_a_program()


def pytest_configure(config: pytest.Config) -> None:
    words = "kbench(precision=None, skip=False): under --kbench, the format that the kernel may round to, or no audit"
    config.addinivalue_line("markers", words)
    if _is_wanted(config.option):
        from .plugin import Audit

        config.pluginmanager.register(Audit(config), "kbench-audit")


def _is_wanted(options: object) -> bool:
    return any(getattr(options, each, None) for each in ("kbench", "kbench_strict", "kbench_out"))
