"""`kbench gate`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from . import options
from .process import sigterm_interrupts


def gate(
    base: Annotated[
        str, typer.Option(metavar="REV_OR_CSV", help="A git revision to measure beside the working tree, or a file.")
    ],
    ops: options.Ops = None,
    dtype: options.Dtype = None,
    shape: options.Shape = None,
    layout: options.Layout = None,
    backend: options.Backend = None,
    keyword: options.Keyword = None,
    suite: options.Suite = None,
    device: options.Device = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Inputs come from this; the baseline file's, or 0, by default.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Save the new run as a result file.")] = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    threshold: options.Threshold = "5%",
    format_: options.Format = "table",
    all_rows: options.AllRows = False,
    allow_different_hardware: options.AllowHardware = False,
    allow_missing: options.AllowMissing = False,
    impl: options.Impl = None,
    cases: options.Cases = None,
    jobs: options.Jobs = None,
) -> None:
    """The CI job: run, compare, and measure suspects again.

    Exit status: 0 all well, 1 a case regressed, broke or vanished, 2 bad usage or an unusable baseline.
    """
    from ..compare.criteria import Criteria, parse_threshold
    from ..gate.sources import gather_sources
    from ..render.comparison import parse_format, publish
    from ..render.console import make_console
    from ..results.writer import check_destination
    from ..selection import names_own_code, parse_selection

    criteria = Criteria(parse_threshold(threshold), allow_different_hardware, allow_missing)
    format_ = parse_format(format_)
    options.check_settings(seed or 0, timeout, jobs)
    destination = None if out is None else check_destination(out)
    with sigterm_interrupts(), TemporaryDirectory(prefix="kbench-gate-") as scratch:
        sources = gather_sources(base, Path(scratch), names_own_code(ops, impl, cases))
        selection = parse_selection(
            ops=ops,
            dtype=dtype,
            shape=shape,
            layout=layout,
            keyword=keyword,
            backend=backend,
            suite=suite,
            device=device,
            impl=impl,
            cases=cases,
            known_ops=sources.ops,
        )

        # Only now, with the arguments known to be good, is torch imported.
        from ..gate.job import run_gate
        from ..runner.run import Settings

        settings = Settings(sources.seed if seed is None else seed, timed=True, timeout_s=timeout, jobs=jobs)
        comparison = run_gate(sources, selection, settings, criteria, destination, make_console(stderr=True))
    publish(comparison, format_, all_rows)
    raise typer.Exit(int(comparison.fails))
