"""Which part of a repository a file was copied or built from, as `pip install .` leaves such files."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote, urlparse

from .trees import Tree, WorkingTree


class Origins:
    def __init__(self, working: WorkingTree, base: Tree | None) -> None:
        self._working, self._trees = working, [working, *filter(None, [base])]
        self._records, self._project_of = cache(_read_records), cache(self._find_project)

    def project_around(self, file: Path) -> Path | None:
        """The nearest folder above a file of the repository that a wheel can be built from."""
        return next((each for each in file.parents if each in self._projects), None)

    def installed_from(self, file: Path) -> Path | None:
        """The project whose distribution has this file."""
        return self._project_of(info) if (info := self._distribution_of(file)) else None

    def is_distributed(self, file: Path) -> bool:
        return self._distribution_of(file) is not None

    def source_of(self, file: Path) -> Path | None:
        """The tracked file that this one is a copy of, at any revision."""
        project, namesakes = self.installed_from(file), self._by_name.get(file.name, [])
        namesakes = [each for each in namesakes if project is None or each.is_relative_to(project)]
        if not namesakes:
            return None
        content, module = self._working.content(file), _from_its_root(file)
        same = [each for each in namesakes if any(tree.content(each) == content for tree in self._trees)]
        by_path = [each for each in namesakes if each.parts[-len(module) :] == module]
        both = [each for each in by_path if each in same]
        if project is not None:  # its package-dir may have another name
            candidates = both or by_path or same or [x for x in namesakes if x.parts[1 - len(module) :] == module[1:]]
        elif self.is_distributed(file):  # someone else's, unless it is the very same
            candidates = both if file.stat().st_size else []
        else:
            candidates = both or by_path or (same if file.stat().st_size else [])
        return min(candidates, key=lambda each: len(each.parts), default=None)

    def source_root(self, file: Path) -> tuple[str, Path] | None:
        """The package of an installed file, and the folder of the repository that has all of it with no build."""
        module, source = _from_its_root(file), self.source_of(file)
        if not source or source.parts[-len(module) :] != module:
            return None
        installed, root = file.parents[len(module) - 1], source.parents[len(module) - 1]
        members = (each for each in (installed / module[0]).rglob("*") if each.is_file() and each.suffix != ".pyc")
        is_whole = all(root / each.relative_to(installed) in self._known for each in members)
        return (
            (module[0].removesuffix(".py"), root) if is_whole and module[0].partition(".")[0].isidentifier() else None
        )

    @cached_property
    def _known(self) -> set[Path]:
        return self._working.tracked.union(*(each.files for each in self._trees[1:]))

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for each in sorted(self._known):
            files[each.name].append(each)
        return files

    @cached_property
    def _projects(self) -> dict[Path, set[str]]:
        """Each folder, and the names that its files give."""
        projects: dict[Path, set[str]] = {}
        for file in (x for x in sorted(self._working.files) if x.name in ("pyproject.toml", "setup.py", "setup.cfg")):
            with suppress(OSError):
                text = (self._working.folder / file).read_text(errors="replace")
                if file.name == "setup.py" or re.search(r"(?m)^\[(build-system|project|metadata)]", text):
                    names = re.findall(r"""(?i)(?<![a-z])name\s*=\s*["']?([\w.-]+)""", text)
                    projects.setdefault(file.parent, set()).update(map(_normalised, names))
        return projects

    def _distribution_of(self, file: Path) -> Path | None:
        return next(filter(None, (self._records(x).get(str(file.relative_to(x))) for x in file.parents)), None)

    def _find_project(self, info: Path) -> Path | None:
        """By the folder that pip was given, or else by name, as for a wheel."""
        with suppress(OSError, ValueError, KeyError):
            url = urlparse(json.loads((info / "direct_url.json").read_bytes())["url"])
            if (folder := Path(unquote(url.path)).resolve().relative_to(self._working.folder)) in self._projects:
                return folder
        name = _normalised(info.name.partition("-")[0])
        return next((folder for folder, names in self._projects.items() if name in names), None)


def _read_records(site: Path) -> dict[str, Path]:
    """The .dist-info folder of each file that was installed there."""
    found = {}
    for info in site.glob("*.dist-info"):
        with suppress(OSError, ValueError), (info / "RECORD").open(encoding="utf-8", newline="") as record:
            found.update({row[0]: info for row in csv.reader(record) if row})
    return found


def _from_its_root(file: Path) -> tuple[str, ...]:
    """Such as ("package", "module.py")."""
    for place, part in enumerate(file.parts):
        if part in ("site-packages", "dist-packages") and not file.parts[place + 1].endswith(".egg"):
            return file.parts[place + 1 :]
    packages: Iterable[int] = (n for n, each in enumerate(file.parents[:8], 1) if (each / "__init__.py").is_file())
    return file.parts[-1 - max(packages, default=0) :]


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
