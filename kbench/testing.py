"""Runs case tables in your own pytest. In a test file: `test_kernels = kbench.testing.make_test()`."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from .errors import UsageError
from .results.schema import Key, Row
from .runner.plan_apart import plan_safely
from .selection import parse_selection

__all__ = ["make_test"]

_ANY_RAN = "some-case-ran"


def make_test(
    *ops: str,
    cases: str | Path | Sequence[str | Path] = (),
    impl: str | Sequence[str] = (),
    suite: str | None = None,
    device: str | None = None,
    seed: int = 0,
    timeout: float = 120,
) -> Callable[..., None]:
    """A test for each row of `kbench run --no-time` with these arguments. Paths start at the calling file's folder."""
    __tracebackhide__ = True
    from .render.repeat import repeat_command
    from .runner.run import Run, Settings

    caller = Path(sys._getframe(1).f_globals.get("__file__", "test")).absolute().parent
    try:
        selection = parse_selection(
            ops=ops, cases=_texts(cases), impl=_texts(impl), suite=suite, device=device, folder=caller
        )
        plan = plan_safely(selection)
    except UsageError as error:
        raise pytest.fail.Exception(f"kbench: {error}", pytrace=False) from None

    @cache
    def run_for(config: pytest.Config) -> Run:
        run = Run(plan, Settings(seed, timed=False, timeout_s=timeout), lambda doing: None)
        config.add_cleanup(run.close)
        return run

    rows: dict[Key, Row] = {}

    def row_of(key: Key, config: pytest.Config) -> Row:
        if key not in rows:
            rows[key] = run_for(config).row(key)
        return rows[key]

    keys = [pytest.param(key, id=f"{key[0]}-{key[2]}-{key[1]}") for key in plan.work]

    @pytest.mark.parametrize("case", [*keys, pytest.param(None, id=_ANY_RAN)])
    def test(case: Key | None, pytestconfig: pytest.Config) -> None:
        if case is None:
            if all(row_of(key, pytestconfig).status == "skip" for key in plan.work):
                pytest.fail("nothing ran: every case was skipped", pytrace=False)
        elif (row := row_of(case, pytestconfig)).status == "skip":
            pytest.skip(row.detail)
        elif row.is_broken:
            pytest.fail(f"{row.detail}\nTo repeat and shrink it: {repeat_command(row)}", pytrace=False)

    return test


def _texts(given: Any) -> list[str]:
    return [str(given)] if isinstance(given, str | Path) else list(map(str, given))
