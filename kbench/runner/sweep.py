"""Takes a plan to its last row, saving each as it comes."""

from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..errors import Halted, UsageError
from ..fingerprint import fingerprint
from ..results.resuming import ResumingWriter
from ..results.schema import MAX_ROWS, Row
from ..results.writer import ResultWriter
from ..text import count
from .lanes import spread
from .plan import Plan
from .resume import SameMachine, find_interrupted, require_same_run
from .run import Settings, provenance
from .sites import Site


def open_writer(plan: Plan, destination: Path | None, resume: bool) -> ResultWriter:
    if plan.size > MAX_ROWS:
        raise UsageError(f"the selection has {plan.size:,} rows, and a result file holds {MAX_ROWS:,}; use --shard")
    if resume:
        return ResumingWriter(destination or find_interrupted(plan), plan.label)
    return ResultWriter(destination, plan.label)


def sweep(
    site: Site, plan: Plan, settings: Settings, writer: ResultWriter, rows: list[Row], show: Callable[[int, str], None]
) -> None:
    """Adds to `rows`, so that an interrupt loses none. Those of a resumed file come first."""

    def announce(doing: str) -> None:
        show(len(rows), doing)

    columns = {**provenance(plan, settings), "code": fingerprint(plan.selection)}
    earlier = writer.rows
    if earlier:
        require_same_run(writer.path, earlier, plan, columns)
        columns["started"] = earlier[0].started
        rows += earlier
    done = {row.key for row in earlier}
    keys = deque(key for key in plan.work if key not in done)
    try:
        lanes = site.start(plan, announce)
        machine = SameMachine(writer.path, earlier)
        for key in machine.samples.values():
            machine.require(site.outline(key))
        if isinstance(writer, ResumingWriter):
            writer.go_on()
        site.compile_ahead(set(keys), announce)
        with closing(spread([(lane, keys) for lane in lanes])) as results:
            for row in (replace(each, **columns) for each in results):
                machine.require(row)
                writer.write(row)
                rows.append(row)
    except Halted as problem:
        kept = f". The {count(len(rows), 'row')} so far {'is' if len(rows) == 1 else 'are'} safe in {writer.path}"
        raise UsageError(f"{problem}" + f"{kept}; --resume goes on from there" * bool(rows)) from None
