"""The files of a user's repository, submodules included: as a revision has them, and as they are now."""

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

from ..loading.loaded import read_in_chunks
from ..model.errors import UsageError
from ..model.loaded import is_shared_library
from .git import GitFailed, git, listed

_SUBMODULE = "160000"  # the mode of such an entry
_REMOTE_SETTINGS = re.compile(
    r"remote\.origin\.(url|proxy|uploadpack)|core\.(askpass|gitproxy|sshcommand)"
    r"|(credential|filter|http|lfs|protocol|ssh|url)\..*"
)
_NEVER_SOURCE = {"site-packages", "dist-packages", "__pycache__", "build"}  # even where git is not told to ignore them


class Tree(ABC):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.content = cache(self._content)

    @property
    @abstractmethod
    def files(self) -> set[Path]:
        """Returns the paths of the tree's files, relative to its top folder."""

    @abstractmethod
    def copy_to(self, destination: Path) -> None:
        """Copies the tree as a git checkout, since a build may ask git for a version or a list of files."""

    def _content(self, file: Path) -> bytes | None:
        """A digest, or None if there is no such file."""
        digest = hashlib.sha256()
        try:
            for chunk in read_in_chunks(self.folder / file):
                digest.update(chunk)
        except OSError:
            return None
        return digest.digest()

    @cached_property
    def contents(self) -> dict[Path, bytes | None]:
        return {file: self.content(file) for file in sorted(self.files)}


class WorkingTree(Tree):
    @cached_property
    def tracked(self) -> set[Path]:
        return set(self._list("--cached"))

    @cached_property
    def files(self) -> set[Path]:
        """Uncommitted ones too, unless they are results or were built."""
        untracked = (x for x in self._list("--others", "--exclude-standard") if not _NEVER_SOURCE & set(x.parts))
        return self.tracked | {each for each in untracked if each.suffix != ".csv" and not is_shared_library(each)}

    def ignored(self) -> list[Path]:
        """A folder stands for all that is in it."""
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
        """The top, and each submodule that is checked out."""
        found = [Path()]
        for each in found:
            entries = (line.partition("\t") for line in listed(self.folder / each, "ls-files", "--stage"))
            paths = (each / path for mode, _, path in entries if mode.startswith(_SUBMODULE))
            found += (path for path in paths if (self.folder / path / ".git").exists())
        return found

    def _list(self, *options: str, with_folders: bool = False) -> Iterator[Path]:
        for each in self._repositories:
            paths = (each / name for name in listed(self.folder / each, "ls-files", *options))
            yield from (
                x for x in paths if with_folders or (self.folder / x).is_file() or (self.folder / x).is_symlink()
            )


class RevisionTree(Tree):
    def __init__(self, top: Path, commit: str, label: str, folder: Path) -> None:
        """Writes the files to `folder`."""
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
        """git's own filters run, so LFS files get their content."""
        (destination / place).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="kbench-") as scratch:
            own = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(destination / place)}
            own["GIT_DIR"] = git(repository, *_anywhere(repository), "rev-parse", "--absolute-git-dir")
            try:
                git(destination / place, "-c", "core.sparseCheckout=false", "read-tree", commit, **own)
                git(destination / place, "checkout-index", "--all", **own)
            except GitFailed as failure:
                raise UsageError(f"cannot check out {self._label}; git says: {failure.said}") from None
        _make_a_checkout(destination / place, repository, commit)
        for entry in listed(destination / place, "ls-files", "--stage"):
            (mode, pinned, _), path = entry.partition("\t")[0].split(), Path(entry.partition("\t")[2])
            if mode != _SUBMODULE:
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
        """A shallow clone lacks the base's commit, which is then fetched into a repository of the gate's own."""
        with suppress(GitFailed):
            git(source, *_anywhere(source), "cat-file", "-e", f"{commit}^{{commit}}")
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


def _anywhere(repository: Path) -> list[str]:
    """git's options for a repository whose own working tree may be gone."""
    return [] if (repository / ".git").exists() else ["--git-dir=.", "--work-tree=."]


def _copy_remote_settings(source: Path, repository: Path) -> None:
    """Gives a new repository the origin, credentials and URL rewrites of `source`.

    A setting that it sees already is left out, since a server refuses a header that is sent twice. The file is written
    directly, as a password on a command line would show to every user of the machine.
    """

    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    seen, lines = set(listed(repository, "config", "--list")), []
    for entry in git(source, *_anywhere(source), "config", "-z", "--list").split("\0"):
        key, has_value, value = entry.partition("\n")
        if _REMOTE_SETTINGS.fullmatch(key) and entry not in seen:
            section, *middle, name = key.split(".")
            heading = f"{section} {quoted('.'.join(middle))}" if middle else section
            lines.append(f"[{heading}]\n{name} = {quoted(value) if has_value else 'true'}\n")
    with (repository / ".git/config").open("ab") as config:
        config.write(os.fsencode("".join(lines)))


def _make_a_checkout(folder: Path, repository: Path, commit: str) -> None:
    """Makes `folder` a repository at `commit`, with the tags of `repository`, whose objects it borrows read-only."""
    common = repository / git(repository, *_anywhere(repository), "rev-parse", "--git-common-dir")
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--template=", *["--object-format=sha256"] * (len(commit) > 40))
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(common.resolve() / "objects"))
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", folder / ".git")
    git(folder, "update-ref", "--no-deref", "HEAD", commit)
    git(folder, "read-tree", commit)
    creation = "--format=create %(refname) %(objectname)"
    if tags := git(repository, *_anywhere(repository), "for-each-ref", creation, "refs/tags"):
        git(folder, "update-ref", "--stdin", stdin=f"{tags}\n")
