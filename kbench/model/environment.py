"""The environment variables that kbench keeps from the programs that it starts."""

import os

# git exports some of these to hooks. The list is that of `git rev-parse --local-env-vars`, with the last two added.
# GIT_CONFIG_PARAMETERS and GIT_CONFIG_COUNT are left out, and so are passed on, since they may carry credentials.
GIT_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_CONFIG",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_REPLACE_REF_BASE",
    "GIT_PREFIX",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_QUARANTINE_PATH",
)


def inherited_environment() -> dict[str, str]:
    """Returns `os.environ` without the variables that would tie a child's git commands to the user's repository."""
    return {name: value for name, value in os.environ.items() if name not in GIT_REPOSITORY_VARIABLES}
