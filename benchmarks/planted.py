"""Copies this project into a scratch git repository, and plants a slowdown in its sub kernels."""

import shutil
import subprocess
from pathlib import Path

from kbench.model.environment import inherited_environment

ROOT = Path(__file__).parents[1]

# On a GPU, a flat or indexed launch gets a tenth more programs, which do the first tenth of the work again.
_REPEATED_PROGRAM = """
@triton.jit
def _program():
    needed = tl.num_programs(0) - tl.num_programs(0) // 11
    return tl.where(tl.program_id(0) < needed, tl.program_id(0), tl.program_id(0) - needed)


@triton.jit
def load("""

# On a CPU, the kernel waits once it is done. Small cases, which are mostly the host's work, slow by less.
_BUSY_WAIT = """#include <chrono>

KBENCH_EXPORT([](kbench::Words words, int threads) {
  using Clock = std::chrono::steady_clock;
  const auto began = Clock::now();
  kbench::add_scaled(words, threads);
  for (const auto until = began + (1 + SHARE) * (Clock::now() - began); Clock::now() < until;) continue;
})"""

_INDEXED = "kernels.indexed, threads, [loop.numel.per(block"
_EDITS = [
    ("kernels/sub/triton_device.py", "tl.program_id(0) * ", "_program() * "),
    ("kernels/sub/triton_device.py", "\n@triton.jit\ndef load(", _REPEATED_PROGRAM),
    ("kernels/sub/triton_plans.py", "[length.per(block)]", "[length.per(block * 10 // 11)]"),
    ("kernels/sub/triton_plans.py", _INDEXED, f"{_INDEXED} * 10 // 11"),
    ("kernels/sub/cpu.cpp", "KBENCH_EXPORT(kbench::add_scaled)", _BUSY_WAIT),
]


def copy_project(destination: Path) -> Path:
    for name in ("kbench", "kernels", "cases"):
        shutil.copytree(ROOT / name, destination / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    commit_all(destination)
    return destination


def commit_all(folder: Path) -> None:
    """Makes a folder a git repository, with one commit of its files."""
    identity = ["-c", "user.name=kbench", "-c", "user.email=kbench@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "--quiet"], ["add", "."], [*identity, "commit", "--quiet", "--message", "Unchanged"]):
        subprocess.run(["git", *command], cwd=folder, env=inherited_environment(), check=True)


def plant_slowdown(project: Path, share_on_cpu: float = 0.3) -> Path:
    """Makes sub do a tenth more work on a GPU, and take longer by `share_on_cpu` on a CPU."""
    return _plant(project, [(name, old, new.replace("SHARE", str(share_on_cpu))) for name, old, new in _EDITS])


def plant_mask(project: Path) -> Path:
    """Makes sub's Triton kernel mask at the exact length, which stops the compiler from vectorising its accesses."""
    return _plant(project, [("kernels/sub/triton_device.py", "at < whole", "at < reveal(length)")])


def _plant(project: Path, edits: list[tuple[str, str, str]]) -> Path:
    """Applies (file, old text, new text) edits, and leaves them uncommitted so that HEAD is the baseline."""
    for name, old, new in edits:
        source = (project / name).read_text()
        if old not in source:
            raise RuntimeError(f"{name} no longer holds {old!r}; bring benchmarks/planted.py up to date")
        (project / name).write_text(source.replace(old, new))
    return project
