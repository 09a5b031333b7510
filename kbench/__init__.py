"""A correctness and benchmarking harness for compute kernels.

The public Python interface is the names of `__all__`, and the modules `kbench.kernels`, `kbench.spec` and
`kbench.testing`. Every other module is internal. Each is imported when first used, so this one loads no torch.

PYTEST_DONT_REWRITE, or pytest would warn that its plugin's package has been imported already.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from .model.errors import UsageError
from .model.version import __version__ as __version__

if TYPE_CHECKING:
    import pandas as pd

    from .formats.recording import Recording
    from .runs.judging.verdict import Verdict
    from .runs.session import Session

__all__ = ["Session", "UsageError", "Verdict", "read_results", "record", "run"]


def run(*ops: str, **options: Any) -> "pd.DataFrame":
    """Checks and times kernels as `kbench run` does, and returns the rows. The arguments are those of `Session.run`.

    Each call imports torch anew for its workers. To run more than once, use a `Session`.
    """
    from .runs.session import Session

    with Session() as session:
        session.expects_more_runs = False
        return session.run(*ops, **options)


def read_results(file: str | os.PathLike[str]) -> "pd.DataFrame":
    """Reads a result file of any release into a DataFrame with today's columns. Raises `UsageError` if it cannot."""
    from .results.reader import load_results
    from .results.rows import as_frame

    if not isinstance(file, str | os.PathLike):
        raise UsageError(f"read_results takes the name of a file, not {type(file).__name__}")
    return as_frame(load_results(os.fspath(file), may_lack_rows=True).rows)


def record(function: object) -> "Recording":
    """Records the calls that a program makes to `function`, so that they can be saved as a table of cases.

    Use it as `with kbench.record(function) as calls:` around a model's run, and then call `calls.save("cases.py")`.
    `function` is one of torch's, a Python function, a method, or an `nn.Module` or its class.
    """
    from .formats.recording import Recording

    return Recording(function)


def __getattr__(name: str) -> Any:
    if name == "Session":
        return importlib.import_module(".runs.session", __name__).Session
    if name == "Verdict":
        return importlib.import_module(".runs.judging.verdict", __name__).Verdict
    if name in ("kernels", "spec", "testing"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module 'kbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
