"""Brings each Python that a sanitized program starts under the sanitizer, as soon as it imports torch or Triton.

It imports only the standard library until then, so that other programs start as quickly as ever.
"""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import mmap
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_FOLDER = str(Path(__file__).parent)
_REPORTS_VARIABLE = "KBENCH_SANITIZE_REPORTS"  # as in model/sanitized.py
_INHERITED_VARIABLES = (
    _REPORTS_VARIABLE,
    "TRITON_INTERPRET",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "TORCHDYNAMO_DISABLE",
)
_settings = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}


class _AfterImport:
    """An import hook that installs the sanitizer once the first of its packages has loaded."""

    _is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in ("torch", "triton", "kbench") or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.origin:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._load(load, module)
        return spec

    def _load(self, load: Any, module: object) -> None:
        is_first = self in sys.meta_path
        if is_first:
            sys.meta_path.remove(self)
        load(module)
        if is_first:
            os.environ.update(_settings)
            try:
                importlib.import_module("kbench.emulate.sanitize.watch").watch()
            except ImportError as error:
                _report_unchecked(f"{sys.executable} was not checked, since it cannot import the sanitizer: {error}")


def _report_unchecked(reason: str) -> None:
    """Tells `kbench sanitize` why this process could not be checked."""
    with suppress(OSError):
        Path(_settings[_REPORTS_VARIABLE], f"{os.urandom(8).hex()}.skip").write_bytes(os.fsencode(reason))


def _pass_on_to_subprocesses() -> None:
    """Adds the sanitizer's variables to each child's, even if the program gives it an environment of its own."""
    original: Any = subprocess.Popen.__init__

    def start(self: Any, args: Any, *rest: Any, env: Mapping[str, str] | None = None, **options: Any) -> None:
        env = os.environ if env is None else env
        if env.get(_REPORTS_VARIABLE) != "":  # kbench's own workers opt out with an empty value
            paths = dict.fromkeys(filter(None, [_FOLDER, *env.get("PYTHONPATH", "").split(os.pathsep)]))
            env = {**env, **_settings, "PYTHONPATH": os.pathsep.join(paths)}
        original(self, args, *rest, env=env, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign, assignment]


def _run_shadowed_sitecustomize() -> None:
    """Runs the `sitecustomize` module that Python would have found without this one, if there is one."""
    others = [each for each in sys.path if each != _FOLDER]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    # The mapping shows in /proc, where `kbench sanitize` looks for it. A fork keeps it, and an exec does not.
    with Path(__file__).open("rb") as _file:
        _marker = mmap.mmap(_file.fileno(), 1, access=mmap.ACCESS_READ)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_marker))  # or it would go as Python shuts down, before Triton does
    _run_shadowed_sitecustomize()
    if _settings.get(_REPORTS_VARIABLE):
        sys.meta_path.insert(0, _AfterImport())
        _pass_on_to_subprocesses()
