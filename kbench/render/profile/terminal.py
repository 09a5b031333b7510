"""Prints each case's steps, resources, roofline, configurations and findings."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ...model.profile import Step, Tuning, Verdict, busy_us, elapsed_us, gaps_us, label
from ...model.text import count, one_line
from ...profile.cover import WITHIN, as_source
from ...results.schema import Row, by_kernel_time
from ...runs.profiling import Profiled
from ..console import STATUS_STYLES, make_console, make_table, print_indented
from ..figures import figure, microseconds
from ..inspection import HEADERS, LEGEND, kernel_cells
from .documents import covers

_MAX_STEPS, _MAX_CONFIGURATIONS = 24, 12  # that are listed for one call; --format json has all


def print_profiles(cases: Sequence[Profiled]) -> None:
    console = make_console()
    for row, profile in cases:
        title = Text.assemble((one_line(f"{row.op} on {row.backend}: {row.case}"), "bold"), f" ({row.hardware})")
        console.print(title)
        if row.status != "pass" or not profile.steps:
            print_indented(console, f"{row.status}: {row.detail}".rstrip(": "), STATUS_STYLES[row.status])
        for name, steps in ((row.backend, profile.steps), ("torch", profile.torch_steps if row.time_us else [])):
            _print_steps(console, name, steps)
        _print_resources(console, [each for each in profile.steps if each.occupancy and not each.operator])
        if profile.compiled:
            table = make_table(["compiled"], HEADERS)
            for each in profile.compiled[:_MAX_STEPS]:
                table.add_row(*kernel_cells(each))
            console.print(table, Text(LEGEND, "dim"), "", sep="\n")
        if row.time_us:
            console.print(_roofline(by_kernel_time(row)), end="\n\n")
        for tuning in profile.tunings:
            _print_tuning(console, tuning)
        for note in profile.notes:
            console.print(one_line(note), style="dim")
        for number, finding in enumerate(profile.findings, 1):
            console.print(one_line(f"{number}. {finding}"), style="bold")
        console.print()
    for (op, backend, kernel), cover in covers(cases).items():
        console.print(one_line(f"For {kernel} in {op} on {backend}, these come within {WITHIN:.0%} on every case:"))
        lines = (f"    {one_line(as_source(each))}," for each in cover)
        console.print("configs=[", *lines, "]", sep="\n", soft_wrap=True)


def _print_steps(console: Console, name: str, steps: list[Step]) -> None:
    if not steps:
        return
    gaps, is_gpu = gaps_us(steps), any(each.grid for each in steps)
    total_us, is_timed = elapsed_us(steps), any(each.us for each in steps)
    headers = ["\N{MICRO SIGN}s", "share", "gap", "grid", "block"][: 5 if is_gpu else 2 * is_timed]
    table, longest = (
        make_table([one_line(name)], headers),
        sorted(range(len(steps)), key=lambda at: -(steps[at].us or 0)),
    )
    for at in sorted(longest[:_MAX_STEPS]):
        step, share = steps[at], (steps[at].us or 0) / (total_us or 1)
        cells = [microseconds(step.us, is_gpu), f"{share:.0%}", figure(gaps[at]), *map(_sizes, (step.grid, step.block))]
        table.add_row(one_line(step.operator or step.name, 80), *cells[: len(headers)])
    if rest := [steps[at] for at in longest[_MAX_STEPS:]]:
        cells = [figure(busy_us(rest)), f"{busy_us(rest) / (total_us or 1):.0%}"]
        table.add_row(count(len(rest), "shorter step"), *cells[: len(headers)])
    console.print(table, "", sep="\n")


def _sizes(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes)).removesuffix("x1").removesuffix("x1") or "-"


def _print_resources(console: Console, steps: Sequence[Step]) -> None:
    distinct = list({(each.name, each.grid): each for each in steps}.values())[:_MAX_STEPS]
    table = make_table(["kernel"], ["regs", "spills", "shared", "occupancy", "limited by", "waves"])
    for step in distinct:
        fill = step.occupancy
        assert fill
        sizes = (f"{each:,}" for each in (step.registers, step.spills, step.shared))
        table.add_row(one_line(step.name, 80), *sizes, f"{fill.share:.0%}", fill.limited_by, f"{fill.waves:.2f}")
    if distinct:
        console.print(table)
        for step in distinct:
            if step.counters:
                counters = ", ".join(f"{name} {value:.0f}%" for name, value in step.counters.items())
                console.print(one_line(f"ncu, for {step.name}: {counters}."))
        console.print()


def _roofline(row: Row) -> str:
    speed = f"{figure(row.time_us)} \N{MICRO SIGN}s, {row.speedup or 0:.2f}x torch's speed. "
    if row.roofline_share and row.flops and row.bytes:
        rates = f"{row.tflops:,.2f} TFLOP/s at {row.flops / row.bytes:,.1f} FLOPs a byte"
        return f"{speed}{rates} is {row.roofline_share:.0%} of the roofline, where {row.bound} binds."
    share = f"{row.ceiling_share or 0:.0%} of the attainable {row.ceiling_gbps or 0:,.0f}"
    return f"{speed}{row.gbps or 0:,.1f} GB/s is {share}."


def _print_tuning(console: Console, tuning: Tuning) -> None:
    right = sorted((x for x in tuning.tried if x.verdict is Verdict.RIGHT), key=lambda each: each.us or 0)
    shown = [x for at, x in enumerate(right) if at < _MAX_CONFIGURATIONS or x.configuration == tuning.as_written]
    failed = [each for each in tuning.tried if each.verdict is not Verdict.RIGHT]
    table = make_table([one_line(tuning.kernel), "verdict"], ["\N{MICRO SIGN}s"])
    for each in (*shown, *failed):
        marks = {"in use": tuning.as_written, "best": tuning.best}
        words = [each.verdict.value, *(word for word, one in marks.items() if one == each.configuration)]
        verdict = Text(", ".join(words + ["dropped early"] * each.was_dropped), "" if each in shown else "red")
        table.add_row(one_line(label(each.configuration)), verdict, microseconds(each.us, True))
    console.print(table)
    if hidden := len(right) - len(shown):
        console.print(f"... and {count(hidden, 'other right one')}.")
    for each in {x.verdict: x for x in reversed(failed)}.values():
        print_indented(console, one_line(f"{label(each.configuration)}: {each.detail}"), "dim")
    if tuning.remeasured_us and tuning.best != tuning.as_written:
        before, after = tuning.remeasured_us
        again = f"{microseconds(after, True)} \N{MICRO SIGN}s against {microseconds(before, True)}"
        console.print(f"Measured again, the best takes {again}, which is {before / after:.2f}x as fast.")
    for note in tuning.notes:
        console.print(note)
    console.print()
