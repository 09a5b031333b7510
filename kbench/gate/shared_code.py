"""Finds code that both sides of a gate ran one copy of, although the revisions may differ in it."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..formats.user_files import NATIVE
from ..model.loaded import is_shared_library
from .installed import Origins
from .trees import Tree, WorkingTree

_COMPILED = (*NATIVE, ".cxx", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp", ".s", ".S", ".asm", ".ptx", ".ll", ".mlir")
_OTHER_LANGUAGES = (
    ".pyx",
    ".pxd",
    ".pxi",
    ".rs",
    ".f",
    ".f90",
    ".zig",
    ".go",
    ".ispc",
    ".cl",
    ".metal",
    ".mm",
    ".mojo",
)
_TEMPLATES = (".in", ".j2", ".jinja", ".jinja2", ".tpl", ".template")
_BUILD_FILE = re.compile(
    r"setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|.*\.(cmake|mk|bzl|bazel|ninja)|(GNU)?[Mm]akefile|meson\.\w+"
    r"|Cargo\.(toml|lock)|BUILD|build.*\.(py|sh)"
)
_PROSE = (".md", ".rst", ".txt", ".csv", ".json", ".yml", ".yaml")
_MOST_READ = 2**20  # bytes of a file that is searched for a name


class SharedCode(NamedTuple):
    file: Path  # that was run
    source: Path  # of the repository
    is_stale: bool = False  # it is older than the working tree's source; otherwise that differs from the base's
    project: Path | None = None  # whose build would give each side its own


class SharedCodeFinder:
    def __init__(self, working: WorkingTree, base: Tree | None) -> None:
        self._working, self._base, self.origins = working, base, Origins(working, base)
        self._cleared: set[Path] = set()

    def find(self, shared: Iterable[Path], each_has_own: Collection[Path] = ()) -> SharedCode | None:
        """`each_has_own` are the files that the base loaded from its own copy, by their place in it."""
        for file in sorted(set(shared) - self._cleared):
            with suppress(OSError):  # it is gone, as a temporary file may be
                if found := self._examine(file, each_has_own):
                    return found
            self._cleared.add(file)
        return None

    def find_out_of_date(self, of_new: Iterable[Path]) -> SharedCode | None:
        """A library in the working tree from before its source was edited, while the base may have built its own."""
        top = self._working.folder
        libraries = (x for x in sorted(of_new) if is_shared_library(x) and x.is_relative_to(top) and x.is_file())
        for file in (x for x in libraries if x.relative_to(top) not in self._working.tracked):
            if self.origins.is_distributed(file):
                continue
            sources = [each for each in sorted(self._working.files) if _is_compiled(each)]
            namesakes = [each for each in sources if each.stem in re.split(r"^lib|[.-]|_(?=[0-9a-f]+\.)", file.name)]
            edited = [x for x in namesakes or sources if self._differs(x)] if self._base else namesakes
            if newer := self._newer_source(file, edited):
                return SharedCode(file, newer, True, self.origins.project_around(file.relative_to(top)))
        return None

    def _examine(self, file: Path, each_has_own: Collection[Path]) -> SharedCode | None:
        top, origins = self._working.folder, self.origins
        inside = file.relative_to(top) if file.is_relative_to(top) else None
        if inside in self._working.files:
            assert inside
            is_code = inside in self._working.tracked or inside.suffix in (".py", *_COMPILED)
            return SharedCode(file, inside) if is_code and self._differs(inside) else None

        if {"site-packages", "dist-packages"} & set(file.parts):  # an environment is no part of the repository
            inside = None
        project, source = origins.installed_from(file), origins.source_of(file)
        if source and not is_shared_library(file):
            is_stale = source in self._working.files and self._working.content(source) != self._working.content(file)
            if self._differs(source) or is_stale:
                around = origins.project_around(source) if project is None else project
                return SharedCode(file, source, not self._differs(source), around)
        if project is not None:  # its Python may compile the sources that were installed with it
            if sources := [each for each in self._changed_build_inputs if each.is_relative_to(project)]:
                return SharedCode(file, sources[0], False, project)
            own = (
                each for each in sorted(self._working.tracked) if each.is_relative_to(project) and _is_compiled(each)
            )
            if is_shared_library(file) and (newer := self._newer_source(file, own)):
                return SharedCode(file, newer, True, project)
            return None
        if origins.is_distributed(file) and not source:
            return None
        if made_from := self._what_it_may_be_made_from(file, inside, each_has_own):
            around = origins.project_around(inside) if inside else None
            return SharedCode(file, made_from, False, origins.project_around(made_from) if around is None else around)
        return None

    def _what_it_may_be_made_from(self, file: Path, inside: Path | None, each_has_own: Collection[Path]) -> Path | None:
        """Nothing records what a build read, so any change that a build could read counts."""
        stem = file.name.partition(".")[0].removeprefix("lib" * is_shared_library(file))
        is_binary = is_shared_library(file) or file.suffix in (".cubin", ".fatbin", ".hsaco", ".ptx", ".o", ".a")
        is_binary = is_binary or (not file.suffix and os.access(file, os.X_OK))
        if not inside and (not is_binary or any(map(is_shared_library, each_has_own)) or not self._names(stem)):
            return None
        if is_binary and self._changed_build_inputs:
            return min(self._changed_build_inputs, key=lambda each: each.stem != stem)
        if is_binary or file.suffix in (".py", *_COMPILED):  # a template or a generator names what it makes
            unread = (
                x for x in self._changed if x not in each_has_own and x.suffix not in _PROSE and x.suffix != ".toml"
            )
            return next((x for x in unread if x.name.startswith(f"{stem}.") or self._mentions(x, file.name)), None)
        return None

    def _newer_source(self, library: Path, sources: Iterable[Path]) -> Path | None:
        built = library.stat().st_mtime
        return next((each for each in sources if (self._working.folder / each).stat().st_mtime > built), None)

    def _names(self, stem: str) -> bool:
        """Whether the repository may have built a library of that name."""
        inputs = [each for each in self._working.files if _is_build_input(each)]
        is_built = (self._mentions(each, stem) for each in inputs if _BUILD_FILE.fullmatch(each.name))
        return any(each.stem == stem for each in inputs) or any(is_built)

    def _mentions(self, file: Path, name: str) -> bool:
        with suppress(OSError), (self._working.folder / file).open("rb") as opened:
            return bool(re.search(rb"(?:\b|lib)%s\b" % re.escape(os.fsencode(name)), opened.read(_MOST_READ)))
        return False

    def _differs(self, file: Path) -> bool:
        return self._base is not None and self._base.content(file) != self._working.content(file)

    @cached_property
    def _changed(self) -> list[Path]:
        if self._base is None:
            return []
        before, now = self._base.contents, self._working.contents
        return sorted(each for each in before.keys() | now.keys() if before.get(each) != now.get(each))

    @cached_property
    def _changed_build_inputs(self) -> list[Path]:
        """Sources before build files."""
        return sorted(filter(_is_build_input, self._changed), key=lambda each: not _is_compiled(each))


def _is_compiled(file: Path) -> bool:
    return file.suffix in (*_COMPILED, *_OTHER_LANGUAGES)


def _is_build_input(file: Path) -> bool:
    return _is_compiled(file) or file.suffix in _TEMPLATES or bool(_BUILD_FILE.fullmatch(file.name))
