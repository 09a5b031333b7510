"""The options that several commands share."""

import math
from typing import Annotated

import typer

from ..errors import UsageError

DEFAULT_TIMEOUT_S = 120.0
MOST_JOBS = 256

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
        help="contiguous, transposed, channels-last, permuted, stepped, padded, misaligned or broadcast.",
    ),
]
Keyword = Annotated[list[str] | None, typer.Option("-k", metavar="TEXT", help="Cases whose id is or contains TEXT.")]
Suite = Annotated[str | None, typer.Option("--suite", metavar="NAME", help="smoke, default or full.")]
Device = Annotated[
    str | None,
    typer.Option("--device", metavar="DEVICE", help="cpu, cuda or cuda:N; the first GPU if there is one."),
]
Backend = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="B", help="triton, cuda, cpu, interpret, torch, or one of your table's impls."),
]
Impl = Annotated[
    list[str] | None,
    typer.Option(
        "--impl", metavar="FILE.py:FUNCTION", help="Your kernel, in the place of ours; or package.module:name."
    ),
]
Cases = Annotated[
    list[str] | None, typer.Option("--cases", metavar="FILE.py", help="A table of your own, or a folder of them.")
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


def check_settings(seed: int, timeout_s: float, jobs: int | None = None) -> None:
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise UsageError(f"--jobs takes a number from 1 to {MOST_JOBS}")
    if not 0 < timeout_s < math.inf:
        raise UsageError(f"--timeout takes a positive number of seconds, not {timeout_s:g}")
    if not 0 <= seed < 2**32:
        raise UsageError(f"--seed takes a number from 0 to {2**32 - 1}")
