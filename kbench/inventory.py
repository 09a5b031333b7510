"""What `kbench list` and `kbench env` report."""

import platform
from dataclasses import replace

import torch

from . import __version__, catalog, machine
from .backends import BACKENDS
from .kernels._shared import toolchain
from .render.inventory import BackendEntry, CaseEntry, OperatorEntry
from .runner.offers import choose_device
from .runner.plan import no_match, prepare_for_own_code
from .selection import Selection
from .spec import SUITES
from .text import count


def operators(selection: Selection) -> list[OperatorEntry]:
    device_type = _device_type(selection)
    entries = []
    own = selection.tables() if selection.has_own_code else []
    for name, table in {**catalog.tables(), **{each.op: each for each in own}}.items():
        op, held = catalog.load(table), catalog.cases_of(table, ()).values()
        sizes = {suite: sum(case.in_suite(suite, device_type) for case in held) for suite in SUITES}
        given = [each.name for each in selection.impls_for(name)]
        entries.append(OperatorEntry(name, [*op.backends, *op.impls, *given], sizes))
    return entries


def cases(selection: Selection) -> list[CaseEntry]:
    if entries := _matching(selection):
        return entries
    raise no_match(len(_matching(replace(selection, suite="full"))))


def backends() -> list[BackendEntry]:
    return [BackendEntry(each.name, each.summary, each.missing_requirement()) for each in BACKENDS.values()]


def facts() -> dict[str, str]:
    from .kernels._shared.native import cache_dir

    cpu = torch.device("cpu")
    gpus = {
        f"cuda:{index}": f"{(gpu := torch.cuda.get_device_properties(index)).name}, "
        f"{gpu.total_memory / 2**30:.0f} GiB, compute capability {gpu.major}.{gpu.minor}"
        for index in range(machine.gpu_count())
    }
    return {
        "kbench": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: machine.version(name) or "not installed" for name in ("torch", "triton", "apache-tvm-ffi")},
        "compiler": toolchain.compiler_version() or "none",
        "nvcc": toolchain.nvcc_version() or "none",
        "build cache": str(cache_dir()),
        "cpu": f"{machine.hardware(cpu)}, {count(machine.cpu_threads(), 'thread')}, "
        f"{torch.backends.cpu.get_cpu_capability()}",
        "free memory": f"{machine.free_memory(cpu) / 2**30:.0f} GiB",
        **(gpus or {"gpu": "none"}),
    }


def _matching(selection: Selection) -> list[CaseEntry]:
    device_type = _device_type(selection)
    return [
        CaseEntry(table.op, case.id, case.layout, case.sweep.suites[device_type])
        for table in selection.tables()
        for case in selection.pick(catalog.cases_of(table, selection.shapes).values(), device_type)
    ]


def _device_type(selection: Selection) -> str:
    """A device's cases can be listed on a machine that lacks it."""
    prepare_for_own_code(replace(selection, device=None))
    return torch.device(selection.device or choose_device(None)).type
