"""Finds the files of a repository that a loaded file is, was copied from, or may have been built from."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ..formats.user_files import NATIVE
from ..model.loaded import in_site_packages, is_shared_library
from .installs import Installs
from .trees import WorkingTree

_C_FAMILY = {*NATIVE, ".cxx", ".hh", ".hxx", ".inl", ".inc", ".ipp", ".tpp"}
_ASSEMBLY = {".s", ".S", ".asm", ".ptx", ".ll", ".mlir"}
_OTHER_COMPILED = {".pyx", ".pxd", ".pxi", ".rs", ".f", ".f90", ".zig", ".go", ".ispc", ".cl", ".metal", ".mm", ".mojo"}
_CODE = {".py", *_C_FAMILY, *_ASSEMBLY}  # what a worker may run or compile
_BINARIES = {".cubin", ".fatbin", ".hsaco", ".ptx", ".o", ".a"}
_TEMPLATES = {".in", ".j2", ".jinja", ".jinja2", ".tpl", ".template"}
_NEVER_GENERATORS = {".md", ".rst", ".txt", ".csv", ".json", ".yml", ".yaml", ".toml"}
_BUILD_FILE = re.compile(
    r"setup\.(py|cfg)|pyproject\.toml|CMakeLists\.txt|.*\.(cmake|mk|bzl|bazel|ninja)|(GNU)?[Mm]akefile|meson\.\w+"
    r"|Cargo\.(toml|lock)|BUILD|build.*\.(py|sh)"
)
_MAX_SEARCHED_BYTES = 2**20  # a judgement: more than a hand-written script has, and quick to read of a data file


class Sources:
    """Traces loaded files to the repository's files. No build records what it read, so it errs towards too many."""

    def __init__(self, working: WorkingTree, installs: Installs) -> None:
        self._working, self._installs = working, installs

    def find(self, file: Path, candidates: Sequence[Path], private: Collection[Path] = ()) -> Path | None:
        """Returns the likeliest of `candidates` to be a source of the loaded `file`, or None if none can be one.

        `private` is what the side loaded from its own copy. Both it and `candidates` are relative to the repository.
        """
        if not candidates:
            return None
        place = self._working.place_of(file)
        if place and place in self._working.files:
            is_source = place in self._working.tracked or place.suffix in _CODE  # not a log that the run wrote
            return place if is_source and place in candidates else None

        original = self._installs.original_of(file)
        if original in candidates:
            return original
        if project := self._installs.project_of(file):  # even its Python may compile sources that came with it
            return _likeliest_build_input(file, [each for each in candidates if each.is_relative_to(project)])
        if self._installs.is_installed(file) and not original:  # a dependency
            return None

        is_binary = _is_binary(file)
        is_outside = not place or in_site_packages(file)
        if is_outside and not (is_binary and self._may_be_installed_by_hand(file, private)):
            return None
        if is_binary and (source := _likeliest_build_input(file, candidates)):
            return source
        if is_binary or file.suffix in _CODE:
            return next((each for each in candidates if each not in private and self._may_generate(each, file)), None)
        return None

    def _may_be_installed_by_hand(self, binary: Path, private: Collection[Path]) -> bool:
        """Whether a binary outside the repository has the name of a source file, or is mentioned in a build file."""
        if any(map(is_shared_library, private)):  # the side built its own, so this one is a dependency
            return False
        stem, inputs = _stem(binary), list(filter(_is_build_input, self._working.files))
        if any(each.stem == stem for each in inputs):
            return True
        return any(self._mentions(each, stem) for each in inputs if _BUILD_FILE.fullmatch(each.name))

    def _may_generate(self, source: Path, file: Path) -> bool:
        """Whether `source` looks like a template or generator of `file`: it has the same stem, or mentions its name."""
        if source.suffix in _NEVER_GENERATORS:
            return False
        return source.name.startswith(f"{_stem(file)}.") or self._mentions(source, file.name)

    def _mentions(self, source: Path, name: str) -> bool:
        with suppress(OSError), (self._working.folder / source).open("rb") as opened:
            text = opened.read(_MAX_SEARCHED_BYTES)
            return bool(re.search(rb"(?:\b|lib)%s\b" % re.escape(os.fsencode(name)), text))
        return False


def is_compiled_source(file: Path) -> bool:
    return file.suffix in _C_FAMILY or file.suffix in _ASSEMBLY or file.suffix in _OTHER_COMPILED


def is_named_after(library: Path, source: Path) -> bool:
    """Whether a library has a source file's name, as `libwork.so` and `work_3fa9.so` have that of `work.c`."""
    return source.stem in re.split(r"^lib|[.-]|_(?=[0-9a-f]+\.)", library.name)


def _likeliest_build_input(file: Path, candidates: Sequence[Path]) -> Path | None:
    """Returns a candidate that a build could read: one with the file's stem if possible, or else a compiled source."""
    inputs = filter(_is_build_input, candidates)
    return min(inputs, key=lambda each: (each.stem != _stem(file), not is_compiled_source(each)), default=None)


def _is_build_input(file: Path) -> bool:
    return is_compiled_source(file) or file.suffix in _TEMPLATES or bool(_BUILD_FILE.fullmatch(file.name))


def _is_binary(file: Path) -> bool:
    is_executable = not file.suffix and os.access(file, os.X_OK)
    return is_executable or is_shared_library(file) or file.suffix in _BINARIES


def _stem(file: Path) -> str:
    """Returns a file's name without any suffix or a library's prefix: `work` for `libwork.so.1`."""
    stem = file.name.partition(".")[0]
    return stem.removeprefix("lib") if is_shared_library(file) else stem
