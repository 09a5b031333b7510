"""kbench in your own tests: `assert_matches` for one call on real tensors, and `make_test` for whole tables."""

import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from .loading import importing
from .model.errors import UsageError
from .model.job import Key
from .model.op import Op
from .model.options import MAKE_TEST
from .model.progress import Progress
from .model.sweeps import is_backward
from .render.repeat import repeat_command
from .results.schema import Row
from .results.status import exit_status
from .runs.options import options_from_keywords, parse_selection, parse_settings
from .runs.session import OpenPlan, Session

__all__ = ["assert_matches", "make_test"]


def assert_matches(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    precision: str | None = None,
    may_overwrite: bool | Collection[str] = False,
    judge: Callable[..., object] | None = None,
) -> None:
    """Raises AssertionError, with a diagnosis, unless `kernel` matches `reference` on these arguments.

    The arguments are not modified. Gradients are checked too where an argument or a module's parameter requires them.
    The keywords are those of `kbench.spec.Op`. Raises `kbench.UsageError` if the call cannot be judged.
    """
    __tracebackhide__ = True
    from .check.in_process import fault_of

    op = Op(reference, impls={"kernel": kernel}, precision=precision, may_overwrite=may_overwrite, judge=judge)
    positional = tuple(args) if isinstance(args, tuple | list) else (args,)
    if fault := fault_of(op, kernel, positional, dict(kwargs or {})):
        raise AssertionError(fault)


def make_test(*ops: str, **options: Any) -> Callable[..., None]:
    """Returns a parametrised pytest test, with one test for each row of `kbench run --no-time` with these arguments.

    docs/python.md lists the keywords. Relative paths start at the calling file's folder. One more test fails if a
    kernel was judged on no case at all.
    """
    __tracebackhide__ = True
    import pytest

    if importing.in_progress:  # this test file lies in a folder of tables, and a worker is looking for those
        return lambda: None
    caller = Path(sys._getframe(1).f_globals.get("__file__", "test")).absolute().parent
    try:
        given = replace(options_from_keywords(MAKE_TEST, ops, options), no_time=True)
        plan = _session().plan(parse_selection(given, folder=caller), parse_settings(given))
    except UsageError as error:
        raise pytest.fail.Exception(f"kbench: {error}", pytrace=False) from None

    @cache
    def opened(config: pytest.Config) -> OpenPlan:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.callback(_session().close)
        return stack.enter_context(_session().open(plan, Progress()))

    rows: dict[Key, Row] = {}

    def row_of(key: Key, config: pytest.Config) -> Row:
        if key not in rows:
            rows[key] = opened(config).row(key)
        return rows[key]

    def require_a_verdict(config: pytest.Config) -> None:
        """Fails if some kernel has only skips. It runs cases until each kernel is judged once, forward and backward."""
        judged = set()
        for key in plan.by_key:
            op, case, backend = key
            direction = op, backend, is_backward(case)
            if direction not in judged:
                row = row_of(key, config)
                if row.status != "skip" and not row.is_vacuous:
                    judged.add(direction)
        if reason := exit_status(list(rows.values()), plan.user_kernels).reason:
            pytest.fail(reason, pytrace=False)

    keys = [pytest.param((op, case, backend), id=f"{op}-{backend}-{case}") for op, case, backend in plan.by_key]

    @pytest.mark.parametrize("case", [*keys, pytest.param(None, id="some-case-ran")])
    def test(case: Key | None, pytestconfig: pytest.Config) -> None:
        if case is None:
            require_a_verdict(pytestconfig)
        elif (row := row_of(case, pytestconfig)).status == "skip":
            pytest.skip(row.detail)
        elif row.is_broken:
            pytest.fail(f"{row.detail}\nTo repeat and shrink it: {repeat_command(row)}", pytrace=False)

    return test


@cache
def _session() -> Session:
    """Returns the session that all test files share, so that torch is imported once."""
    return Session()
