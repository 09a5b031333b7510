"""Gives each side of a gate its own revision of the user's code, and makes sure that it ran that."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..loading.config import Build
from ..model.checkout import Checkout, Mirror
from ..model.errors import UsageError
from ..model.loaded import is_shared_library
from ..model.progress import Progress
from .builds import build_with_backend, build_with_command, packages_in
from .git import top_of
from .shared_code import SharedCode, SharedCodeFinder
from .trees import RevisionTree, Tree, WorkingTree

_LARGEST_COPIED = 2**26  # bytes; a larger file is data, and gets a link
_MADE_BY_TOOLS = re.compile(r"\..*|build|dist|.*cache.*|.*\.egg-info")
_HOW_TO_BUILD = 'give the command that builds it, as build = "COMMAND" under [tool.kbench]'


class SidesChanged(Exception):
    """A side got a build or a file that it needed. What was not yet verified must be planned and measured again."""


class Revisions:
    def __init__(self, base: Checkout, new: Checkout, scratch: Path, progress: Progress) -> None:
        """`base` has a commit and no files yet."""
        self._scratch, self._progress = scratch.resolve(), progress
        self._working = WorkingTree(top_of(Path.cwd()))
        self._revision = RevisionTree(self._working.folder, base.commit, base.label, self._scratch / "revision")
        self.base, self.new = base._replace(mirror=Mirror(self._working.folder, self._revision.folder)), new
        self.notes: list[str] = []
        self._finder = SharedCodeFinder(self._working, self._revision)
        self._lent: dict[Path, Path] = {}  # the working tree's file, by its copy in the base
        self._tried: set[object] = set()

    def run_build_command(self, build: Build) -> None:
        """In a copy of each side, since the working tree's own build may be out of date."""
        if not build.folder.resolve().is_relative_to(self._working.folder):
            raise UsageError(f"[tool.kbench] has a build command in {build.folder}, which is outside the repository")
        place, sides, sites = build.folder.resolve().relative_to(self._working.folder), [], []
        for name, (checkout, tree) in zip(("base", "new"), self._sides(), strict=True):
            self._progress.doing(f"building {checkout.label}")
            built, site = build_with_command(tree, checkout.label, place, build.command)
            copy = shutil.copytree(built, self._scratch / name, symlinks=True)
            self._link_ignored_data(copy)
            sides.append(checkout._replace(mirror=Mirror(self._working.folder, copy)))
            sites.append(site)
        self.base, self.new = sides
        self._import_from(sites, set().union(*map(packages_in, sites)))
        self.notes.append(f"Each side was built with: {build.command}")

    def verify(
        self, of_base: Collection[Path], of_new: Collection[Path], failure: str = "", lacks: bool = False
    ) -> None:
        """Takes the files that each side has loaded. Raises SidesChanged or UsageError unless they are their own.

        `failure` says why the base could not run, and `lacks` that it has none of the kernels.
        """
        own = [place for each in of_base if each not in self._lent and (place := _place_in(self.base, each))]
        shared = {
            self._lent.get(each, each) for each in of_base if each in self._lent or not _place_in(self.base, each)
        }
        in_working_tree = {each for each in shared if each.is_relative_to(self._working.folder)}
        if found := self._finder.find(shared & {*of_new} | in_working_tree, own):
            self._separate(found)
            raise UsageError(self._explain(found))
        places = [x.relative_to(self._working.folder) for x in of_new if self._mirror.holds(x)]
        absent = [each for each in places if not os.path.lexists(self._mirror.copy / each)]
        self._lend(
            [each for each in absent if failure or lacks or is_shared_library(each) or each.suffix == ".py"], shared
        )
        if found := self._finder.find_out_of_date({*of_new} - shared):
            self._build(found.project)
            raise UsageError(_out_of_date(found))
        gone = {each.name for each in self._revision.files - self._working.files} if lacks else set()
        if moved_or_needed := [each for each in places if failure or (each in absent and each.name in gone)]:
            for project in filter(lambda x: x is not None, map(self._finder.origins.project_around, moved_or_needed)):
                with suppress(UsageError):  # the base's own failure says more
                    self._build(project)
        if failure:
            problem = f"{self.base.label} could not run, so it is no baseline: {failure}"
            raise UsageError(f"{problem}. If it needs a build, {_HOW_TO_BUILD}")

    def holds(self, file: Path) -> bool:
        """Whether a file that the new side loaded comes from the repository."""
        real, origins = file.resolve(), self._finder.origins
        is_installed = origins.installed_from(real) is not None or origins.source_of(real)
        return bool(_place_in(self.new, real) or self._mirror.holds(real) or is_installed)

    @property
    def _mirror(self) -> Mirror:
        assert self.base.mirror
        return self.base.mirror

    def _sides(self) -> list[tuple[Checkout, Tree]]:
        return [(self.base, self._revision), (self.new, self._working)]

    def _separate(self, found: SharedCode) -> None:
        """Returns only if nothing is left to try."""
        if (source := self._finder.origins.source_root(found.file)) and self._is_first_try(source):
            package, root = source
            moved = (x.parents[1] for x in sorted(self._revision.files) if x.parts[-2:] == (package, "__init__.py"))
            in_base = root if any((self._mirror.copy / root).glob(f"{package}*")) else next(moved, root)
            top = self.new.mirror.copy if self.new.mirror else self._working.folder
            self._import_from([self._mirror.copy / in_base, top / root], {package})
            self.notes.append(f"Each side imported {package} from its own source, not the installed copy.")
            raise SidesChanged
        self._build(found.project)

    def _build(self, project: Path | None) -> None:
        if project is None or not self._is_first_try(project):
            return
        sites = []
        for checkout, tree in self._sides():
            self._progress.doing(f"building {checkout.label}")
            sites.append(build_with_backend(tree, checkout.label, project))
        packages = set().union(*map(packages_in, sites))
        self._import_from(sites, packages)
        self.notes.append(f"Each side got its own build of {', '.join(sorted(packages))}.")
        raise SidesChanged

    def _lend(self, places: Collection[Path], shared: Collection[Path]) -> None:
        """Copies what git ignores to the base. If that is code which differs, the next `verify` finds it shared."""
        top = self._working.folder
        lendable = [each for each in places if each not in self._working.files and top / each not in shared]
        for each in filter(lambda place: (top / place).is_file(), lendable):
            (copy := self._mirror.copy / each).parent.mkdir(parents=True, exist_ok=True)
            if (top / each).stat().st_size > _LARGEST_COPIED and not is_shared_library(each):
                copy.symlink_to(top / each)
            else:
                self._lent[Path(shutil.copy(top / each, copy))] = top / each
        if any(map(self._is_first_try, [top / each for each in lendable])):
            raise SidesChanged

    def _link_ignored_data(self, copy: Path) -> None:
        for each in self._working.ignored():
            is_data = not (_MADE_BY_TOOLS.fullmatch(each.name) or is_shared_library(each))
            if is_data and (copy / each).parent.is_dir() and not os.path.lexists(copy / each):
                (copy / each).symlink_to(self._working.folder / each)

    def _import_from(self, folders: Sequence[Path], packages: Collection[str]) -> None:
        of_base, of_new = folders
        self.base = _with_packages(self.base, dict.fromkeys(sorted(packages), of_base))
        self.new = _with_packages(self.new, dict.fromkeys(sorted(packages), of_new))

    def _is_first_try(self, remedy: object) -> bool:
        is_first = remedy not in self._tried
        self._tried.add(remedy)
        return is_first

    def _explain(self, found: SharedCode) -> str:
        if found.is_stale:
            return _out_of_date(found)
        top, differs = self._working.folder, f"differs between {self.base.label} and the working tree"
        if found.file == top / found.source:
            return f"both sides read the working tree's {found.source}, which {differs}; name it relative to __file__"
        shown = found.file.relative_to(top) if found.file.is_relative_to(top) else found.file
        is_copy = found.file.name == found.source.name
        remedy = "install it with pip install -e, or " * is_copy + _HOW_TO_BUILD
        return f"both sides ran the same {shown}, although {found.source} {differs}; {remedy}"


def require_up_to_date(loaded: Collection[Path]) -> None:
    """For a saved baseline, which the working tree must be held against, and not an older install of it."""
    try:
        working = WorkingTree(top_of(Path.cwd()))
    except UsageError:  # there is no repository
        return
    finder = SharedCodeFinder(working, None)
    if found := finder.find(loaded) or finder.find_out_of_date(loaded):
        raise UsageError(_out_of_date(found))


def _out_of_date(found: SharedCode) -> str:
    return f"{found.file} was run, and is older than the working tree's {found.source}; build or install it again"


def _place_in(checkout: Checkout, file: Path) -> Path | None:
    """Of a file in a side's own copy or build. What torch built for that side lies beside it."""
    folders = [checkout.mirror.copy, checkout.mirror.copy.with_suffix(".extensions")] if checkout.mirror else []
    folders += (folder for _, folder in checkout.packages)
    return next((file.relative_to(each) for each in folders if file.is_relative_to(each)), None)


def _with_packages(checkout: Checkout, folders: Mapping[str, Path]) -> Checkout:
    return checkout._replace(packages=tuple({**dict(checkout.packages), **folders}.items()))
