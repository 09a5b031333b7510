"""kbench in your own tests: `assert_matches` for one call on real tensors, and `make_test` for whole tables."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from .loading import importing
from .model.errors import UsageError
from .model.job import Key
from .model.op import Op
from .model.progress import Progress
from .model.sweeps import is_backward
from .render.repeat import repeat_command
from .results.schema import Row
from .results.status import exit_status
from .runs.options import Options, parse_selection, parse_settings
from .runs.session import OpenPlan, Session

__all__ = ["assert_matches", "make_test"]

_ANY_RAN = "some-case-ran"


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
    """Raises AssertionError, with a diagnosis, unless `kernel` is right on these arguments, which stay as they are.

    Gradients are checked too where an argument or a module's parameter requires them.
    The keywords are those of `kbench.spec.Op`.
    Raises `kbench.UsageError` if the call cannot be judged.
    """
    __tracebackhide__ = True
    from .check.in_process import fault_of

    op = Op(reference, impls={"kernel": kernel}, precision=precision, may_overwrite=may_overwrite, judge=judge)
    if fault := fault_of(op, kernel, tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs or {})):
        raise AssertionError(fault)


def make_test(
    *ops: str,
    cases: str | Path | Sequence[str | Path] = (),
    impl: str | Sequence[str] = (),
    suite: str | None = None,
    device: str | None = None,
    seed: int = 0,
    timeout: float = 120,
    set: Mapping[str, Any] | None = None,
    stress: bool = False,
) -> Callable[..., None]:
    """A test for each row of `kbench run --no-time` with these arguments. Paths start at the calling file's folder."""
    __tracebackhide__ = True
    import pytest

    if importing.in_progress:  # this test file lies in a folder of tables, and a worker is looking for those
        return lambda: None
    caller = Path(sys._getframe(1).f_globals.get("__file__", "test")).absolute().parent
    options = Options(
        ops,
        cases=cases,
        impl=impl,
        suite=suite,
        device=device,
        seed=seed,
        timeout=timeout,
        no_time=True,
        set=set,
        stress=stress,
    )
    try:
        plan = _session().plan(parse_selection(options, folder=caller), parse_settings(options))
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
        """Runs only as many cases as it takes to judge each kernel once, forward and backward."""
        judged = []
        for key in plan.by_key:
            part = key[::2], is_backward(key[1])
            if part not in judged and (row := row_of(key, config)).status != "skip" and not row.is_vacuous:
                judged.append(part)
        if reason := exit_status(list(rows.values()), plan.user_kernels).reason:
            pytest.fail(reason, pytrace=False)

    keys = [pytest.param(key, id=f"{key[0]}-{key[2]}-{key[1]}") for key in plan.by_key]

    @pytest.mark.parametrize("case", [*keys, pytest.param(None, id=_ANY_RAN)])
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
    """One for all the test files, so that torch is imported once."""
    return Session()
