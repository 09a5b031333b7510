"""Matches installed files, as `pip install .` leaves them, with the projects and source files of a repository."""

import csv
import json
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote, urlparse

from ..model.loaded import SITE_FOLDERS
from .trees import Tree, WorkingTree

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MAX_PACKAGE_DEPTH = 8  # folders searched upwards for an __init__.py; a judgement, deeper than packages usually nest


class Installs:
    """Tells which project or tracked file of a repository an installed file came from.

    A project is a folder that a wheel can be built from. Projects and tracked files are relative to the repository.
    """

    def __init__(self, working: WorkingTree, base: Tree | None) -> None:
        self._working, self._base = working, base
        self._records = cache(_read_records)
        self._project_of_distribution = cache(self._find_project)

    def is_installed(self, file: Path) -> bool:
        """Whether any installed distribution lists the file in its RECORD."""
        return self._distribution_of(file) is not None

    def project_of(self, file: Path) -> Path | None:
        """Returns the project that a file was installed from, or None if it is not one of this repository's."""
        distribution = self._distribution_of(file)
        return self._project_of_distribution(distribution) if distribution else None

    def project_around(self, place: Path) -> Path | None:
        """Returns the innermost project that contains a file of the repository."""
        return next((each for each in place.parents if each in self._projects), None)

    def original_of(self, file: Path) -> Path | None:
        """Returns the tracked file that `file` is a copy of, possibly an outdated one."""
        if not (namesakes := self._tracked_by_name.get(file.name)):
            return None
        if project := self.project_of(file):
            namesakes = [each for each in namesakes if each.is_relative_to(project)]
        digest, module = self._working.digest(file), _path_from_import_root(file)
        trees = [self._working, self._base] if self._base else [self._working]
        same_content = [each for each in namesakes if any(tree.digest(each) == digest for tree in trees)]
        same_path = [each for each in namesakes if each.parts[-len(module) :] == module]
        same_in_both = [each for each in same_path if each in same_content]
        is_empty = not file.stat().st_size  # such as an __init__.py, whose content says nothing

        if project:  # whose `package-dir` may give the top folder another name
            same_below_top = [each for each in namesakes if each.parts[1 - len(module) :] == module[1:]]
            matches = same_in_both or same_path or same_content or same_below_top
        elif self.is_installed(file):  # another distribution's, unless it is identical
            matches = [] if is_empty else same_in_both
        else:
            matches = same_in_both or same_path or ([] if is_empty else same_content)
        return min(matches, key=lambda each: len(each.parts), default=None)

    def importable_source(self, file: Path) -> tuple[str, Path] | None:
        """Returns an installed file's package, and the repository's folder that it can be imported from unbuilt.

        Returns None if the installed package has any file that the repository lacks, such as an extension.
        """
        module, original = _path_from_import_root(file), self.original_of(file)
        if not original or original.parts[-len(module) :] != module or not module[0].partition(".")[0].isidentifier():
            return None
        site, root = file.parents[len(module) - 1], original.parents[len(module) - 1]
        members = (each for each in (site / module[0]).rglob("*") if each.is_file() and each.suffix != ".pyc")
        if all(root / each.relative_to(site) in self._tracked for each in members):
            return module[0].removesuffix(".py"), root
        return None

    @cached_property
    def _tracked(self) -> set[Path]:
        """The files that either side tracks."""
        return self._working.tracked | self._base.files if self._base else self._working.tracked

    @cached_property
    def _tracked_by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for each in sorted(self._tracked):
            files[each.name].append(each)
        return files

    @cached_property
    def _projects(self) -> dict[Path, set[str]]:
        """Each project's folder, with the distribution names that its build files mention."""
        projects: dict[Path, set[str]] = {}
        for file in sorted(each for each in self._working.files if each.name in _PROJECT_FILES):
            with suppress(OSError):
                text = (self._working.folder / file).read_text(errors="replace")
                if file.name == "setup.py" or re.search(r"(?m)^\[(build-system|project|metadata)]", text):
                    names = re.findall(r"""(?i)(?<![a-z])name\s*=\s*["']?([\w.-]+)""", text)
                    projects.setdefault(file.parent, set()).update(map(_normalised, names))
        return projects

    def _distribution_of(self, file: Path) -> Path | None:
        """Returns the .dist-info folder whose RECORD lists the file."""
        for site in file.parents:
            if (records := self._records(site)) and (found := records.get(str(file.relative_to(site)))):
                return found
        return None

    def _find_project(self, distribution: Path) -> Path | None:
        """Returns the project of a .dist-info folder: the one that pip was given, or else one with the same name."""
        with suppress(OSError, ValueError, KeyError):
            url = urlparse(json.loads((distribution / "direct_url.json").read_bytes())["url"])
            if (folder := Path(unquote(url.path)).resolve().relative_to(self._working.folder)) in self._projects:
                return folder
        name = _normalised(distribution.name.partition("-")[0])
        return next((folder for folder, names in self._projects.items() if name in names), None)


def _read_records(site: Path) -> dict[str, Path]:
    """Maps the relative path of each file that was installed in `site` to its .dist-info folder."""
    found = {}
    for distribution in site.glob("*.dist-info"):
        with suppress(OSError, ValueError), (distribution / "RECORD").open(encoding="utf-8", newline="") as record:
            found.update({row[0]: distribution for row in csv.reader(record) if row})
    return found


def _path_from_import_root(file: Path) -> tuple[str, ...]:
    """Returns a file's path from the folder that its package is imported from, such as ("package", "module.py")."""
    for index, part in enumerate(file.parts):
        if part in SITE_FOLDERS and not file.parts[index + 1].endswith(".egg"):
            return file.parts[index + 1 :]
    folders = enumerate(file.parents[:_MAX_PACKAGE_DEPTH], start=1)
    depth = max((levels for levels, folder in folders if (folder / "__init__.py").is_file()), default=0)
    return file.parts[-1 - depth :]


def _normalised(name: str) -> str:
    """Returns a distribution's name as its .dist-info folder spells it: `My-Kernels` becomes `my_kernels`."""
    return re.sub(r"[-_.]+", "_", name).lower()
