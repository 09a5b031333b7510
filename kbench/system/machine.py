"""Describes the hardware and software, as torch sees them. Each function imports torch, so call it in a worker."""

import os
import platform
import shutil
import sys
from importlib import metadata
from pathlib import Path

from ..model.job import Machine
from ..model.targets import Target
from ..model.text import count
from ..model.version import __version__
from . import limits


def describe_machine(device: str) -> Machine:
    import torch

    on_gpu = torch.device(device).type == "cuda"
    hardware, threads = (
        (torch.cuda.get_device_name(device), None) if on_gpu else (_cpu_model(), torch.get_num_threads())
    )
    return describe_software()._replace(device=device, hardware=hardware, threads=threads)


def describe_software() -> Machine:
    return Machine(torch=_version("torch"), triton=_version("triton"), python=platform.python_version())


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def cpu_threads() -> int:
    """Returns the number of threads to use: torch's default, held to a container's CPU quota."""
    import torch

    threads = torch.get_num_threads()
    return threads if "OMP_NUM_THREADS" in os.environ else min(threads, limits.cpu_quota())


def target_of(device: str) -> Target:
    """Returns an installed GPU as a target to compile for."""
    import torch

    gpu = torch.cuda.get_device_properties(device)
    name = gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"
    shared = getattr(gpu, "shared_memory_per_block_optin", 2**16)
    sizes = gpu.multi_processor_count, shared, gpu.total_memory, gpu.L2_cache_size, gpu.warp_size
    return Target(name, gpu.name, (gpu.major, gpu.minor), *sizes, is_installed=True)


def environment_facts() -> dict[str, str]:
    """Returns what `kbench env` shows, by label."""
    import torch

    from ..kernels._shared import nvrtc, toolchain
    from ..kernels._shared.build_cache import cache_dir

    gpus = {
        f"cuda:{index}": f"{(gpu := torch.cuda.get_device_properties(index)).name}, "
        f"{gpu.total_memory / 2**30:.0f} GiB, compute capability {gpu.major}.{gpu.minor}"
        for index in range(gpu_count())
    }
    return {
        "kbench": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: _version(name) or "not installed" for name in ("torch", "triton", "apache-tvm-ffi")},
        "compiler": toolchain.compiler_version() or "none",
        "nvrtc": nvrtc.version() or "none",
        "nvcc": shutil.which("nvcc") or "not on PATH",
        "build cache": str(cache_dir()),
        "cpu": f"{_cpu_model()}, {count(cpu_threads(), 'thread')}, {torch.backends.cpu.get_cpu_capability()}",
        "free memory": f"{limits.free_host_memory() / 2**30:.0f} GiB",
        **(gpus or {"gpu": "none"}),
    }


def _cpu_model() -> str:
    for line in limits.read_system_file(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return " ".join(line.partition(":")[2].split())
    return platform.processor() or platform.machine()


def _version(package: str) -> str:
    if package == "torch":
        return str(sys.modules["torch"].__version__)  # its metadata leaves out the build, such as +cu130
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""
