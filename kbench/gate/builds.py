"""Builds one side of a gate in a private folder, which is kept for the next gate of the same files."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from ..model.environment import cache_dir
from ..model.errors import UsageError
from ..model.text import one_line
from .trees import Tree

_MAX_CACHED_BUILDS = 12  # a judgement: both sides of six gates, against the disk that CUDA builds take
_KEY_DIGITS = 20  # hexadecimal, in a build's folder name; 80 bits do not collide by chance
# The prefixes of the environment variables that change what a build makes.
_BUILD_VARIABLES = (
    "CC",
    "CXX",
    "CUDA",
    "NVCC",
    "TORCH_CUDA",
    "PYTORCH_ROCM",
    "CMAKE_",
    "SKBUILD_",
    "CFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
)


def build_with_backend(tree: Tree, label: str, project: Path) -> Path:
    """Builds a project's wheel with its own build backend, and returns the folder that the wheel is unpacked in."""

    def build(folder: Path) -> None:
        with TemporaryDirectory(prefix="kbench-") as scratch:
            source, wheels = Path(scratch, "source"), Path(scratch, "wheels")
            tree.copy_to(source)
            _build_wheel(source / project, wheels, folder, label)
            for wheel in wheels.glob("*.whl"):
                _unpack(wheel, folder / "site")

    return _cached(tree, [str(project)], build) / "site"


def build_with_command(tree: Tree, label: str, place: Path, command: str) -> tuple[Path, Path]:
    """Runs a shell command in the folder `place` of a copy of the tree. Returns the copy and its $KBENCH_SITE."""

    def build(folder: Path) -> None:
        tree.copy_to(folder / "tree")
        (folder / "tree" / place).mkdir(parents=True, exist_ok=True)
        _run(["/bin/sh", "-c", command], folder / "tree" / place, folder, label, {"KBENCH_SITE": str(folder / "site")})

    folder = _cached(tree, [str(place), command], build)
    return folder / "tree", folder / "site"


def packages_in(site: Path) -> set[str]:
    """Returns the names of the top-level packages and modules that a build installed in a folder."""
    names = (each.name.partition(".")[0] for each in site.iterdir() if each.suffix in ("", ".py", ".so"))
    return {each for each in names if each.isidentifier()} - {"__pycache__", "bin", "kbench"}


def _cached(tree: Tree, recipe: Sequence[str], build: Callable[[Path], None]) -> Path:
    """Returns the cache folder of a tree's build, and runs `build` if it is not there yet.

    The key is the content of the files, so a commit finds what was built when it was the working tree.
    """
    variables = sorted(
        each for each in os.environ.items() if each[0].startswith(_BUILD_VARIABLES) and "VISIBLE" not in each[0]
    )
    identity = [tree.digests(), recipe, variables, sys.version, sys.prefix, metadata.version("torch")]
    folder = cache_dir().resolve() / "gate" / hashlib.sha256(ascii(identity).encode()).hexdigest()[:_KEY_DIGITS]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / "done").exists():
                shutil.rmtree(folder, ignore_errors=True)
                (folder / "site").mkdir(parents=True)
                build(folder)
            (folder / "done").touch()
            os.utime(folder)
    except OSError as error:
        raise UsageError(f"cannot build in {folder.parent}: {error.strerror}; KBENCH_CACHE_DIR moves that") from None
    _delete_old_builds(folder.parent)
    return folder


def _delete_old_builds(cache_folder: Path) -> None:
    with suppress(OSError):
        # KBENCH_CACHE_DIR may name a folder that has a gate/ of the user's own.
        builds = [each.parent for each in cache_folder.glob("[0-9a-f]" * _KEY_DIGITS + "/site")]
        for old in sorted(builds, key=os.path.getmtime)[:-_MAX_CACHED_BUILDS]:
            with FileLock(old.with_suffix(".lock"), timeout=0):
                shutil.rmtree(old)


def _run(command: Sequence[str], start: Path, folder: Path, label: str, variables: Mapping[str, str]) -> None:
    """Runs a build step in `start`, and logs it in `folder`. Raises UsageError with its first error if it fails."""
    environment = {**os.environ, "PATH": _search_path(), "NO_COLOR": "1", **variables}
    with (log := folder / "build.log").open("a+", errors="replace") as output:
        began = output.tell()
        done = subprocess.run(
            command, cwd=start, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        output.seek(began)
        lines = [each for each in output if each.strip()] or [f"exit status {done.returncode}"]
    if done.returncode:
        cause = next((each for each in lines if "error:" in each.lower()), lines[-1])
        raise UsageError(f"{label} does not build: {one_line(cause, 300)}; all that it printed is in {log}")


def _build_wheel(project: Path, wheels: Path, folder: Path, label: str) -> None:
    """Builds a project's wheel in this environment, since an extension must be built against this torch.

    Build requirements that the environment lacks are installed beside it.
    """
    from build.env import DefaultIsolatedEnv

    options = ["--wheel", "--no-isolation", "--skip-dependency-check", "--outdir", str(wheels)]
    added: set[str] = set()
    variables: dict[str, str] = {}
    with ExitStack() as stack:
        tools = cache(lambda: stack.enter_context(DefaultIsolatedEnv()))
        while True:
            try:
                return _run(
                    [sys.executable, "-m", "build", *options, str(project)], wheels.parent, folder, label, variables
                )
            except UsageError as failure:
                if not (lacking := _lacking_requirements(project, variables, added)):
                    raise
                try:
                    tools().install(lacking)
                except Exception:
                    raise UsageError(
                        f"{failure}. It needs {', '.join(sorted(lacking))}, which pip could not fetch"
                    ) from None
            added |= lacking
            paths = [*map(str, Path(tools().path).glob("lib/*/site-packages")), os.environ.get("PYTHONPATH", "")]
            variables = {
                "PYTHONPATH": os.pathsep.join(filter(None, paths)),
                "PATH": os.pathsep.join([_search_path(), str(Path(tools().path, "bin"))]),
            }


def _lacking_requirements(project: Path, variables: Mapping[str, str], added: set[str]) -> set[str]:
    """Returns the missing build requirements that the project states, or else those that its backend asks for.

    torch is never among them, so that the installed one is used.
    """
    import build

    def lacking(requirements: Iterable[str]) -> set[str]:
        unmet = {each for each in requirements if any(build.check_dependency(each))}
        return {each for each in unmet - added if not re.match(r"torch(?![\w-])", each)}

    def run_quietly(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        environment = {**os.environ, **variables, **(extra_environ or {})}
        subprocess.run(cmd, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)

    try:
        builder = build.ProjectBuilder(project, runner=run_quietly)
        return lacking(builder.build_system_requires) or lacking(builder.get_requires_for_build("wheel"))
    except (build.BuildException, build.BuildBackendException):  # the build's own failure says why
        return set()


def _search_path() -> str:
    """Returns PATH with Python's folder first, so that an environment's ninja is found even if it is not activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def _unpack(wheel: Path, site: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            if (mode := entry.external_attr >> 16) & 0o111:
                Path(archive.extract(entry, site)).chmod(mode & 0o755)
            else:
                archive.extract(entry, site)
    for library in site.glob("*.data/p*lib"):
        shutil.copytree(library, site, dirs_exist_ok=True)
