"""The names of the tables that come with kbench."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path


def builtin_tables(folders: Iterable[Path] = ()) -> dict[str, Path]:
    """Maps each operator to its table's file in `folders`, or by default in `kbench.cases`. It imports no table."""
    spec = importlib.util.find_spec("kbench.cases")
    assert spec and spec.submodule_search_locations
    files = (file for folder in folders or spec.submodule_search_locations for file in Path(folder).glob("[!_.]*.py"))
    return dict(sorted((file.stem, file) for file in files))
