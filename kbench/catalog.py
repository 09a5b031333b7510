"""Finds the case tables. Listing them imports nothing; loading one imports torch."""

import importlib.util
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from . import cases
from .spec import Op


def tables(folders: Iterable[str | Path] = cases.__path__) -> dict[str, Path]:
    """Each operator's name and the file that declares it as `OP`."""
    files = (path for folder in folders for path in Path(folder).glob("[!_.]*.py"))
    return dict(sorted((path.stem, path) for path in files))


@cache
def load(table: Path) -> Op:
    name = f"{cases.__name__}.{table.stem}"
    module = sys.modules.get(name)
    if module is None or module.__file__ != str(table):
        spec = importlib.util.spec_from_file_location(name, table)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    op: Op = module.OP
    return op
