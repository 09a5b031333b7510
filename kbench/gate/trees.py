"""Lists, hashes and copies the files of a repository and its submodules, at a revision or in the working tree."""

import hashlib
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from ..loading.git import GitFailed, git, listed
from ..loading.loaded import read_in_chunks
from ..model.errors import UsageError
from ..model.loaded import SITE_FOLDERS, is_shared_library

_SUBMODULE_MODE = "160000"  # git's file mode for a submodule
_SHA1_DIGITS = 40
_REMOTE_SETTINGS = re.compile(
    r"remote\.origin\.(url|proxy|uploadpack)|core\.(askpass|gitproxy|sshcommand)"
    r"|(credential|filter|http|lfs|protocol|ssh|url)\..*"
)
_NEVER_SOURCE = {*SITE_FOLDERS, "__pycache__", "build"}  # even where git is not told to ignore them


class Tree(ABC):
    """One version of a repository's files, which lie in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.digest = cache(self._digest)

    @property
    @abstractmethod
    def files(self) -> set[Path]:
        """Returns the paths of the tree's files, relative to its top folder."""

    @abstractmethod
    def copy_to(self, destination: Path) -> None:
        """Copies the tree as a git checkout, since a build may ask git for a version or a list of files."""

    def _digest(self, file: Path) -> bytes | None:
        """Returns the SHA-256 of a file, by its relative or absolute path, or None if it cannot be read."""
        digest = hashlib.sha256()
        try:
            for chunk in read_in_chunks(self.folder / file):
                digest.update(chunk)
        except OSError:
            return None
        return digest.digest()

    def digests(self) -> dict[Path, bytes | None]:
        return {file: self.digest(file) for file in sorted(self.files)}

    def differences_from(self, other: "Tree") -> list[Path]:
        """Returns the files that only one of two trees has, or whose contents differ."""
        edited = {each for each in self.files & other.files if self.digest(each) != other.digest(each)}
        return sorted(edited | (self.files ^ other.files))

    def place_of(self, path: Path) -> Path | None:
        """Makes the absolute `path` relative to the tree's folder, or returns None if it lies outside."""
        return path.relative_to(self.folder) if path.is_relative_to(self.folder) else None


class WorkingTree(Tree):
    """The repository as it is on disk, with uncommitted edits."""

    @cached_property
    def tracked(self) -> set[Path]:
        return set(self._list("--cached"))

    @cached_property
    def files(self) -> set[Path]:
        """The tracked files, and the untracked ones that are not ignored, result files or build output."""
        untracked = (x for x in self._list("--others", "--exclude-standard") if not _NEVER_SOURCE & set(x.parts))
        return self.tracked | {each for each in untracked if each.suffix != ".csv" and not is_shared_library(each)}

    def ignored(self) -> list[Path]:
        """Returns the paths that git ignores. An ignored folder is listed once, without its files."""
        return list(self._list("--others", "--ignored", "--exclude-standard", "--directory", with_folders=True))

    def copy_to(self, destination: Path) -> None:
        try:
            for file in self.files:
                (destination / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.folder / file, destination / file, follow_symlinks=False)
        except OSError as error:
            raise UsageError(f"cannot copy the working tree: {error}") from None
        for each in self._repositories:
            with suppress(GitFailed):  # it has no commit yet
                _make_a_checkout(destination / each, self.folder / each, git(self.folder / each, "rev-parse", "HEAD"))

    @cached_property
    def _repositories(self) -> list[Path]:
        """The relative paths of the repository itself and of each submodule that is checked out."""
        found = [Path()]
        for each in found:
            entries = (line.partition("\t") for line in listed(self.folder / each, "ls-files", "--stage"))
            paths = (each / path for mode, _, path in entries if mode.startswith(_SUBMODULE_MODE))
            found += (path for path in paths if (self.folder / path / ".git").exists())
        return found

    def _list(self, *options: str, with_folders: bool = False) -> Iterator[Path]:
        for each in self._repositories:
            for name in listed(self.folder / each, "ls-files", *options):
                path = self.folder / each / name
                if with_folders or path.is_file() or path.is_symlink():
                    yield each / name


class RevisionTree(Tree):
    """The repository at a commit, which the constructor exports to `folder`."""

    def __init__(self, top: Path, commit: str, label: str, folder: Path) -> None:
        super().__init__(folder)
        self._top, self._commit, self._label = top, commit, label
        self._files: set[Path] = set()
        self.copy_to(folder)

    @property
    def files(self) -> set[Path]:
        return self._files

    def copy_to(self, destination: Path) -> None:
        self._export(self._top, self._commit, Path(), destination)

    def _export(self, repository: Path, commit: str, place: Path, destination: Path) -> None:
        """Writes a commit and its submodules to `destination / place`. git's filters run, so LFS files are whole."""
        (destination / place).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="kbench-") as scratch:
            own = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(destination / place)}
            own["GIT_DIR"] = git(repository, *_location_options(repository), "rev-parse", "--absolute-git-dir")
            try:
                git(destination / place, "-c", "core.sparseCheckout=false", "read-tree", commit, **own)
                git(destination / place, "checkout-index", "--all", **own)
            except GitFailed as failure:
                raise UsageError(f"cannot check out {self._label}; git says: {failure.said}") from None
        _make_a_checkout(destination / place, repository, commit)
        for entry in listed(destination / place, "ls-files", "--stage"):
            details, _, name = entry.partition("\t")
            mode, pinned, _ = details.split()
            path = Path(name)
            if mode != _SUBMODULE_MODE:
                self._files.add(place / path)
            elif source := self._find_submodule(Path(own["GIT_DIR"]), place, path, destination):
                self._export(self._with_commit(source, pinned, place / path), pinned, place / path, destination)

    def _find_submodule(self, git_dir: Path, place: Path, path: Path, destination: Path) -> Path | None:
        """Returns a submodule's repository, or None if it was never initialised, so the working tree lacks it too."""
        if (self._top / place / path / ".git").exists():
            return self._top / place / path
        with suppress(GitFailed):  # it has moved or gone since, and git keeps it under its name
            for entry in listed(destination / place, "config", "--file", ".gitmodules", "--get-regexp", r"\.path$"):
                key, _, value = entry.partition("\n")
                kept = git_dir / "modules" / key.removeprefix("submodule.").removesuffix(".path")
                if Path(value) == path and (kept / "HEAD").exists():
                    return kept
        return None

    def _with_commit(self, source: Path, commit: str, path: Path) -> Path:
        """Returns a repository that has a submodule's commit: `source`, or a temporary one that it is fetched to."""
        with suppress(GitFailed):
            git(source, *_location_options(source), "cat-file", "-e", f"{commit}^{{commit}}")
            return source
        fetched = self.folder.with_name(f"fetched-{commit}")
        try:
            git(self.folder, "init", "--quiet", str(fetched))
            _copy_remote_settings(source, fetched)
            git(fetched, "fetch", "--quiet", "--depth", "1", "origin", commit, GIT_TERMINAL_PROMPT="0")
        except GitFailed as failure:
            raise UsageError(
                f"{self._label} needs the commit {commit[:10]} of the submodule {path}; fetch it there first. "
                f"git says: {failure.said}"
            ) from None
        return fetched


def _location_options(repository: Path) -> list[str]:
    """Returns the options that git needs to run in a repository whose working tree may be gone."""
    return [] if (repository / ".git").exists() else ["--git-dir=.", "--work-tree=."]


def _copy_remote_settings(source: Path, repository: Path) -> None:
    """Gives a new repository the origin, credentials and URL rewrites of `source`.

    A setting that it sees already is left out, since a server refuses a header that is sent twice. The file is written
    directly, as a password on a command line would show to every user of the machine.
    """

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    seen, lines = set(listed(repository, "config", "--list")), []
    for entry in git(source, *_location_options(source), "config", "-z", "--list").split("\0"):
        key, has_value, value = entry.partition("\n")
        if _REMOTE_SETTINGS.fullmatch(key) and entry not in seen:
            section, *middle, name = key.split(".")
            heading = f"{section} {quoted('.'.join(middle))}" if middle else section
            lines.append(f"[{heading}]\n{name} = {quoted(value) if has_value else 'true'}\n")
    with (repository / ".git/config").open("ab") as config:
        config.write(os.fsencode("".join(lines)))


def _make_a_checkout(folder: Path, repository: Path, commit: str) -> None:
    """Makes `folder` a repository at `commit`, with the tags of `repository`, whose objects it borrows read-only."""
    common = repository / git(repository, *_location_options(repository), "rev-parse", "--git-common-dir")
    folder.mkdir(parents=True, exist_ok=True)
    object_format = ["--object-format=sha256"] if len(commit) > _SHA1_DIGITS else []
    git(folder, "init", "--quiet", "--template=", *object_format)
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(common.resolve() / "objects"))
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", folder / ".git")
    git(folder, "update-ref", "--no-deref", "HEAD", commit)
    git(folder, "read-tree", commit)
    creation = "--format=create %(refname) %(objectname)"
    if tags := git(repository, *_location_options(repository), "for-each-ref", creation, "refs/tags"):
        git(folder, "update-ref", "--stdin", stdin=f"{tags}\n")
