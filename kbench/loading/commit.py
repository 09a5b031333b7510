"""Which commit a file comes from."""

import os
import subprocess
from pathlib import Path

from ..model.environment import inherited_environment


def commit_of(source: Path) -> str:
    """The commit of the checkout that tracks `source`. KBENCH_COMMIT stands in where there is none."""
    if stated := os.environ.get("KBENCH_COMMIT"):
        return stated
    source = source.resolve()

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(source.parent), *arguments]
        done = subprocess.run(command, env=inherited_environment(), capture_output=True, check=True)
        return os.fsdecode(done.stdout)

    try:
        git("ls-files", "--error-unmatch", source.name)
        changed = git("status", "--porcelain", "--untracked-files=no", "--", ":/", ":(top,exclude)*.csv")
        return git("rev-parse", "HEAD").strip() + ("-dirty" if changed else "")
    except (OSError, subprocess.CalledProcessError):
        return ""
