"""Runs git, without the user's hooks and without the variables that git exports to a hook."""

import os
import subprocess
from pathlib import Path

from ..model.environment import inherited_environment
from ..model.errors import UsageError
from ..model.text import one_line

# Writing an index of our own would otherwise run the user's hooks, or leave files in their repository.
_SETTINGS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=", "-c", "core.splitIndex=false")


class GitFailed(UsageError):
    """Raised when git exits with an error; `said` is its message on one line."""

    def __init__(self, said: str) -> None:
        super().__init__(f"a revision as --base needs a git checkout, and git says: {said}")
        self.said = one_line(said, 300)


def git(folder: Path, *arguments: str, stdin: str = "", **environment: str) -> str:
    """Runs git on the repository around `folder`, and returns its output. Raises GitFailed."""
    command = ["git", "--no-optional-locks", *_SETTINGS, "-C", str(folder), *arguments]
    try:
        variables = {**inherited_environment(), **environment}
        done = subprocess.run(command, env=variables, input=os.fsencode(stdin), capture_output=True)
    except OSError as error:
        raise UsageError(f"a revision as --base needs git, which cannot run: {error.strerror}") from None
    if done.returncode:
        raise GitFailed(os.fsdecode(done.stderr))
    return os.fsdecode(done.stdout).removesuffix("\n")


def listed(folder: Path, command: str, *arguments: str) -> list[str]:
    """Runs a git command that prints a list of names, and returns them."""
    return git(folder, command, "-z", *arguments).split("\0")[:-1]


def top_of(folder: Path) -> Path:
    """Returns the root of the working tree that contains `folder`."""
    return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()


def resolve(folder: Path, revision: str) -> tuple[str, str]:
    """Returns the full hash of the revision that `--base` names, and a label for it in messages."""
    shallow = git(folder, "rev-parse", "--is-shallow-repository") == "true"
    try:
        commit = git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except UsageError:
        hint = "; this clone is shallow, so fetch it first (fetch-depth: 0)" if shallow else ""
        raise UsageError(f"--base {revision[:60]!r} is neither a file nor a git revision{hint}") from None
    return commit, commit[:10] if commit.startswith(revision) else f"{one_line(revision, 60)} ({commit[:10]})"


def is_ignored(folder: Path, file: Path) -> bool:
    """Whether the repository around `folder` ignores a file."""
    try:
        git(folder, "check-ignore", "--quiet", str(file))
    except GitFailed:
        return False
    return True


def commit_of(source: Path) -> str:
    """Returns HEAD of the checkout that tracks `source`, with "-dirty" after uncommitted edits, or "" if none does.

    The variable KBENCH_COMMIT overrides it.
    """
    if stated := os.environ.get("KBENCH_COMMIT"):
        return stated
    source = source.resolve()
    try:
        git(source.parent, "ls-files", "--error-unmatch", source.name)
        edits = git(source.parent, "status", "--porcelain", "--untracked-files=no", "--", ":/", ":(top,exclude)*.csv")
        commit = git(source.parent, "rev-parse", "HEAD")
    except UsageError:
        return ""
    return f"{commit}-dirty" if edits else commit
