"""Confines a gate's processes and temporary files, so that none outlives it, even if it is interrupted."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..model.environment import cache_dir, cache_environment, inherited_environment
from ..system.descendants import adopt_orphans, children, kill_children
from ..system.signals import uninterrupted


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder. On exit, kills every process that was started meanwhile, and deletes the folder.

    Those processes get a TMPDIR inside it, since a compiler that is killed leaves its temporary files behind. They do
    not get git's repository variables, so a build that runs git reaches only the copy that it is in.
    """
    original, earlier_children = dict(os.environ), children()
    # By default these caches lie in TMPDIR, and would be deleted with it.
    caches = {**cache_environment(), "TORCHINDUCTOR_CACHE_DIR": str(cache_dir() / "inductor")}
    scratch = TemporaryDirectory(prefix="kbench-gate-")
    try:
        (temporary := Path(scratch.name, "tmp")).mkdir()
        _set_environment({**caches, **inherited_environment(), "TMPDIR": str(temporary)})
        adopt_orphans()
        yield Path(scratch.name)
    finally:
        with uninterrupted():
            kill_children(but=earlier_children)
            adopt_orphans(False)
            _set_environment(original)
            scratch.cleanup()


def _set_environment(variables: Mapping[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
