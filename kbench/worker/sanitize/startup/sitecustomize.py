"""Brings each Python that a sanitized program starts under the sanitizer, as soon as it imports torch or Triton.

It imports only the standard library until then, so that other programs start as quickly as ever.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_FOLDER = str(Path(__file__).parent)
_REPORTS = "KBENCH_SANITIZE_REPORTS"  # as in model/sanitized.py
_PASSED_ON = (_REPORTS, "TRITON_INTERPRET", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "TORCHDYNAMO_DISABLE")
_SWITCHES = "[bBdiOPqsuvx]"  # Python's other options that take no value
_ISOLATED = re.compile(rf"\bpython[\d.]*(?: +-[WX] *\S+| +-{_SWITCHES}+)* +(-{_SWITCHES}*[IES])")
_settings = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}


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
                importlib.import_module("kbench.worker.sanitize.watch").watch()
            except ImportError as error:
                _report_unchecked(f"{sys.executable} was not checked, since it cannot import the sanitizer: {error}")


def _report_unchecked(reason: str) -> None:
    with suppress(OSError):
        Path(_settings[_REPORTS], f"{os.urandom(8).hex()}.skip").write_bytes(os.fsencode(reason))


def _pass_on_to_subprocesses() -> None:
    """Adds the sanitizer's variables to each child's, even if the program gives it an environment of its own."""
    original: Any = subprocess.Popen.__init__

    def start(self: Any, args: Any, *rest: Any, env: Mapping[str, str] | None = None, **options: Any) -> None:
        env = os.environ if env is None else env
        if env.get(_REPORTS) != "":  # as kbench's own workers have it
            paths = dict.fromkeys(filter(None, [_FOLDER, *env.get("PYTHONPATH", "").split(os.pathsep)]))
            env = {**env, **_settings, "PYTHONPATH": os.pathsep.join(paths)}
            if flag := _isolating_flag(args):
                _report_unchecked(f"a Python started with {flag} was not checked, since it ignores the sanitizer")
        original(self, args, *rest, env=env, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign, assignment]


def _isolating_flag(command: object) -> str | None:
    """Returns the flag with which a Python's command line turns off PYTHONPATH or `sitecustomize`, if it has one."""
    words = map(str, command) if isinstance(command, (list, tuple)) else [str(command)]
    found = _ISOLATED.search(" ".join(words))
    return found[1] if found else None


def _run_the_hidden_sitecustomize() -> None:
    others = [each for each in sys.path if each != _FOLDER]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_the_hidden_sitecustomize()
    if _settings.get(_REPORTS):
        sys.meta_path.insert(0, _AfterImport())
        _pass_on_to_subprocesses()
