"""Runs on a Ray cluster. Only this folder imports ray, which is an extra."""

import os

# Under `uv run`, Ray would rebuild the project on each node from what is shipped, which has no pyproject.toml.
# It reads this as it is imported.
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
