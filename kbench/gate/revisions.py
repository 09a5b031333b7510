"""Gives each side of a gate its own revision of the user's repository.

The base starts as a plain copy of its revision, and the new side as the working tree itself. When what they load breaks
the rule in `own_code.py`, or the base lacks something, the sides get imports, builds or files, and are planned again.
"""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..loading.config import Build
from ..loading.git import top_of
from ..model.checkout import Checkout, Mirror
from ..model.errors import UsageError
from ..model.loaded import is_shared_library
from ..model.progress import Progress
from .builds import build_with_backend, build_with_command, packages_in
from .own_code import Loaded, OwnCodeRule, Violation
from .trees import RevisionTree, Tree, WorkingTree

# A larger file is linked. A judgement: a copy is safe from the base's writes, and a data set takes too long to copy.
_MAX_COPIED_BYTES = 2**26
_MADE_BY_TOOLS = re.compile(r"\..*|build|dist|.*cache.*|.*\.egg-info")
_HOW_TO_BUILD = 'give the command that builds it, as build = "COMMAND" under [tool.kbench]'


class SidesChanged(Exception):
    """Raised once a side has got a build or a file. The cases that are not yet verified must be planned again."""


@dataclass
class _Side:
    """One side of a gate: its files, and how its workers are to import them."""

    name: str
    tree: Tree
    checkout: Checkout
    builds: list[Path] = field(default_factory=list)  # the folders that the gate installed its packages in

    def loaded(self, files: Collection[Path]) -> Loaded:
        return Loaded(files, [*self.checkout.copies, *self.builds])

    def import_from(self, folder: Path, packages: Collection[str]) -> None:
        folders = dict(self.checkout.packages) | dict.fromkeys(sorted(packages), folder)
        self.checkout = self.checkout._replace(packages=tuple(folders.items()))


class Revisions:
    """Keeps the two sides of a gate on their own revisions of the user's repository."""

    def __init__(self, base: Checkout, new: Checkout, scratch: Path, progress: Progress) -> None:
        """Exports the commit of `base` to a folder in `scratch`."""
        self._scratch, self._progress = scratch.resolve(), progress
        self._top = top_of(Path.cwd())
        self._working = WorkingTree(self._top)
        revision = RevisionTree(self._top, base.commit, base.label, self._scratch / "revision")
        self._base = _Side("base", revision, base._replace(mirror=Mirror(self._top, revision.folder)))
        self._new = _Side("new", self._working, new)
        self._rule = OwnCodeRule(self._working, revision)
        self._installs = self._rule.installs
        self._lent: dict[Path, Path] = {}  # the working tree's file, by its copy in the base
        self._tried: set[object] = set()
        self.notes: list[str] = []

    @property
    def base(self) -> Checkout:
        return self._base.checkout

    @property
    def new(self) -> Checkout:
        return self._new.checkout

    def run_build_command(self, build: Build) -> None:
        """Runs `[tool.kbench] build` in a copy of each side, since the working tree's own build may be out of date."""
        if not (place := self._working.place_of(build.folder.resolve())):
            raise UsageError(f"[tool.kbench] has a build command in {build.folder}, which is outside the repository")
        sites = []
        for side in (self._base, self._new):
            self._progress.doing(f"building {side.checkout.label}")
            built, site = build_with_command(side.tree, side.checkout.label, place, build.command)
            copy = shutil.copytree(built, self._scratch / side.name, symlinks=True)
            self._link_ignored_data(copy)
            side.checkout = side.checkout._replace(mirror=Mirror(self._top, copy))
            sites.append(site)
        self._use_builds(sites)
        self.notes.append(f"Each side was built with: {build.command}")

    def verify(
        self, of_base: Collection[Path], of_new: Collection[Path], base_failure: str = "", base_is_empty: bool = False
    ) -> None:
        """Checks the files that each side has loaded so far, and returns if the measurements can be trusted.

        Raises SidesChanged after applying a remedy, or UsageError if none is left. `base_failure` says why the base
        could not run, and `base_is_empty` that it has none of the selected kernels.
        """
        of_base = {self._lent.get(each, each) for each in of_base}
        if violation := self._rule.find_violation(self._base.loaded(of_base), self._new.loaded(of_new)):
            self._try_importing_from_source(violation.file)
            self._try_building(self._project_of(violation))
            raise UsageError(self._explain(violation))
        self._supply_base(of_base, of_new, bool(base_failure), base_is_empty)
        if base_failure:
            problem = f"{self.base.label} could not run, so it is no baseline: {base_failure}"
            raise UsageError(f"{problem}. If it needs a build, {_HOW_TO_BUILD}")

    def is_from_repository(self, file: Path) -> bool:
        """Whether a file that the new side loaded lies in the repository, or was copied or installed from it."""
        real = file.resolve()
        private, _ = self._new.loaded([real]).partition()
        if private or self._mirror.holds(real):
            return True
        return bool(self._installs.project_of(real) or self._installs.original_of(real))

    @property
    def _mirror(self) -> Mirror:
        """The base's copy of the repository."""
        assert self.base.mirror
        return self.base.mirror

    def _try_importing_from_source(self, file: Path) -> None:
        """Has each side import the package of an installed file from its own source, and raises SidesChanged.

        Returns instead if the package needs a build, or this was tried before.
        """
        if not (found := self._installs.importable_source(file)) or not self._is_first_try(found):
            return
        package, root = found
        root_in_base = root
        if not any((self._mirror.copy / root).glob(f"{package}*")):  # it has moved since
            inits = (each for each in sorted(self._base.tree.files) if each.parts[-2:] == (package, "__init__.py"))
            root_in_base = next((each.parents[1] for each in inits), root)
        self._base.import_from(self._mirror.copy / root_in_base, [package])
        self._new.import_from((self.new.mirror.copy if self.new.mirror else self._top) / root, [package])
        self.notes.append(f"Each side imported {package} from its own source, not the installed copy.")
        raise SidesChanged

    def _try_building(self, project: Path | None) -> None:
        """Builds a project's wheel for each side, and raises SidesChanged. Returns if that was tried before."""
        if not project or not self._is_first_try(project):
            return
        sites = []
        for side in (self._base, self._new):
            self._progress.doing(f"building {side.checkout.label}")
            sites.append(build_with_backend(side.tree, side.checkout.label, project))
        packages = self._use_builds(sites)
        self.notes.append(f"Each side got its own build of {', '.join(sorted(packages))}.")
        raise SidesChanged

    def _project_of(self, violation: Violation) -> Path | None:
        """Returns the project whose build would give each side its own version of the offending file."""
        place = self._working.place_of(violation.file)
        if place == violation.source:  # it was read by its absolute path, which no build changes
            return None
        if project := self._installs.project_of(violation.file):
            return project
        if self._mirror.holds(violation.file) and place and (project := self._installs.project_around(place)):
            return project
        return self._installs.project_around(violation.source)

    def _use_builds(self, sites: Sequence[Path]) -> set[str]:
        """Has the base and the new side import from their `sites` every package that either has, and returns those."""
        packages = {name for site in sites for name in packages_in(site)}
        for side, site in zip((self._base, self._new), sites, strict=True):
            side.import_from(site, packages)
            side.builds.append(site)
        return packages

    def _supply_base(self, of_base: set[Path], of_new: Collection[Path], has_failed: bool, is_empty: bool) -> None:
        """Gives the base the ignored files or the build that it may lack, and raises SidesChanged if it got any."""
        used = [each.relative_to(self._top) for each in of_new if self._mirror.holds(each)]
        absent = [each for each in used if not os.path.lexists(self._mirror.copy / each)]
        wanted = [each for each in absent if has_failed or is_empty or is_shared_library(each) or each.suffix == ".py"]
        self._try_lending([x for x in wanted if x not in self._working.files and self._top / x not in of_base])

        may_need_build = []
        if has_failed:
            may_need_build = used
        elif is_empty:  # its kernels may lie in another folder, from which its build would install them
            removed = {each.name for each in self._base.tree.files - self._working.files}
            may_need_build = [each for each in absent if each.name in removed]
        for place in may_need_build:
            with suppress(UsageError):  # the base's own failure says more
                self._try_building(self._installs.project_around(place))

    def _try_lending(self, places: Collection[Path]) -> None:
        """Copies files that git ignores from the working tree to the base, and raises SidesChanged if any is new.

        A copy still counts as the working tree's file, so the rule rejects it if a change may have gone into it.
        """
        for place in places:
            original, copy = self._top / place, self._mirror.copy / place
            if not original.is_file():
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            if original.stat().st_size > _MAX_COPIED_BYTES and not is_shared_library(place):
                copy.symlink_to(original)
            else:
                shutil.copy(original, copy)
                self._lent[copy] = original
        if any(self._is_first_try(self._top / place) for place in places):
            raise SidesChanged

    def _link_ignored_data(self, copy: Path) -> None:
        for each in self._working.ignored():
            is_data = not (_MADE_BY_TOOLS.fullmatch(each.name) or is_shared_library(each))
            if is_data and (copy / each).parent.is_dir() and not os.path.lexists(copy / each):
                (copy / each).symlink_to(self._top / each)

    def _is_first_try(self, remedy: object) -> bool:
        is_first = remedy not in self._tried
        self._tried.add(remedy)
        return is_first

    def _explain(self, violation: Violation) -> str:
        file, source, is_stale = violation
        if is_stale:
            return f"{_describe_stale(violation)}, or {_HOW_TO_BUILD}"
        shown = self._working.place_of(file) or file
        differs = f"differs between {self.base.label} and the working tree"
        if shown == source:
            return f"both sides read the working tree's {source}, which {differs}; name it relative to __file__"
        remedy = f"install it with pip install -e, or {_HOW_TO_BUILD}" if file.name == source.name else _HOW_TO_BUILD
        return f"both sides ran the same {shown}, although {source} {differs}; {remedy}"


def require_up_to_date(loaded: Collection[Path]) -> None:
    """Raises UsageError if a loaded file is an outdated copy or build of the working tree's code.

    It applies `OwnCodeRule` to the new side alone, for a baseline that is a result file.
    """
    try:
        working = WorkingTree(top_of(Path.cwd()))
    except UsageError:  # there is no repository
        return
    if violation := OwnCodeRule(working, None).find_violation(Loaded(()), Loaded(loaded)):
        raise UsageError(_describe_stale(violation))


def _describe_stale(violation: Violation) -> str:
    file, source, _ = violation
    return f"{file} was run, and is older than the working tree's {source}; build or install it again"
