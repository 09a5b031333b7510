"""The options that several commands share."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..model.job import DEFAULT_TIMEOUT_S as DEFAULT_TIMEOUT_S

if TYPE_CHECKING:
    from ..runs.options import Options

Ops = Annotated[list[str] | None, typer.Argument(metavar="OP", help="Operators, or torch:NAME; all by default.")]
Dtype = Annotated[list[str] | None, typer.Option("--dtype", metavar="D", help="Such as bf16, fp32 or int8.")]
Shape = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="SHAPE", help="Such as 4096x4096; it need not be in a table."),
]
Layout = Annotated[
    list[str] | None,
    typer.Option(
        "--layout",
        metavar="L",
        help="contiguous, transposed, channels-last, permuted, stepped, padded, misaligned, broadcast or expanded.",
    ),
]
Keyword = Annotated[list[str] | None, typer.Option("-k", metavar="TEXT", help="Cases whose id is or contains TEXT.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace an axis of the table, as in m=4096.")
]
Stress = Annotated[bool, typer.Option("--stress", help="Add cases with hard values, odd lengths and other layouts.")]
Suite = Annotated[str | None, typer.Option("--suite", metavar="NAME", help="smoke, default or full.")]
Device = Annotated[
    str | None,
    typer.Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N; the first GPU if there is one."),
]
Backend = Annotated[
    list[str] | None,
    typer.Option(
        "--backend",
        metavar="B",
        help="triton, cuda, cpu, interpret, torch, compile, flaggems, or one of your table's impls.",
    ),
]
Impl = Annotated[
    list[str] | None,
    typer.Option(
        "--impl",
        metavar="FILE.py:FUNCTION",
        help="Your kernel, in the place of ours; or package.module:name; or a problem's solution, or a folder of them.",
    ),
]
Cases = Annotated[
    list[str] | None,
    typer.Option(
        "--cases",
        metavar="FILE.py",
        help="A table of your own; a KernelBench, SOL-ExecBench or FlashInfer problem; or a folder.",
    ),
]
Timeout = Annotated[float, typer.Option("--timeout", metavar="S", help="Seconds after which a case counts as hung.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", help="Processes that compile GPU kernels; one for each core by default."),
]
Out = Annotated[
    str | None, typer.Option("--out", metavar="FILE", help="The result file; a new one in results/runs by default.")
]

Threshold = Annotated[str, typer.Option("--threshold", metavar="N%", help="The least change that counts.")]
Format = Annotated[str, typer.Option("--format", metavar="NAME", help="table, markdown, json or junit.")]
AllRows = Annotated[bool, typer.Option("--all-rows", help="Show every case.")]
AllowHardware = Annotated[
    bool, typer.Option("--allow-different-hardware", help="Compare runs from different devices or thread counts.")
]
AllowMissing = Annotated[bool, typer.Option("--allow-missing", help="Do not fail on cases that are gone or skipped.")]


def collect(parameters: Mapping[str, Any]) -> "Options":
    """Those of a command's parameters that say what is run, which have the same names in Python."""
    from ..runs.options import Options

    return Options(**{field.name: parameters[field.name] for field in fields(Options) if field.name in parameters})
