"""The names of the tables that come with kbench."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path


def builtin_tables(folders: Iterable[Path] = ()) -> dict[str, Path]:
    """The file of each operator in `folders`, or else in `kbench.cases`. Nothing is imported."""
    spec = importlib.util.find_spec("kbench.cases")
    assert spec and spec.submodule_search_locations
    files = (file for folder in folders or spec.submodule_search_locations for file in Path(folder).glob("[!_.]*.py"))
    return dict(sorted((file.stem, file) for file in files))
