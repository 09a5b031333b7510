"""The filters that `run` and `list` share."""

from typing import Annotated

import typer

Ops = Annotated[list[str] | None, typer.Argument(metavar="OP", help="Operators; all by default.")]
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
