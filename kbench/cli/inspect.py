"""`kbench inspect`."""

from typing import Annotated

import typer

from . import options
from .run import execute


def inspect(
    ops: options.Ops = None,
    target: Annotated[str, typer.Option(metavar="GPU", help="sm_80, sm_90, sm_100 or gfx942.")] = "sm_90",
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    backend: Annotated[
        list[str] | None, typer.Option("--backend", metavar="B", help="triton, or one of your table's impls.")
    ] = None,
    k: options.Keyword = None,
    suite: options.Suite = None,
    set: options.Set = None,
    out: options.Out = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    jobs: options.Jobs = None,
    all_rows: options.AllRows = False,
    impl: options.Impl = None,
    cases: options.Cases = None,
) -> None:
    """Compile Triton kernels with no GPU, for `compare` to gate on.

    Shows registers, spills, shared memory and the widths of global loads and stores.
    Exit status: 0 all well, 1 a kernel does not compile, 2 bad usage.
    """
    given = options.collect(locals())

    from ..runs.options import parse_request

    execute(parse_request(given, target), "table", all_rows)
