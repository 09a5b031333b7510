"""The entries of each library. A module's `entries(small)` returns them by name; small ones suit Triton's interpreter.

No library is part of this project. Their folder holds:

    fla/           from the wheel of fla-core 0.5.2, which needs einops
    liger_kernel/  from the wheel of liger-kernel 0.8.2
    flag_attn/     src/flag_attn of FlagOpen/FlagAttention at ee91638
    tutorials/     python/tutorials of triton-lang/triton at 5c846f0

A kernel gets a dtype that its library tests it in, so that the library's tolerance applies. Lengths are no multiple of
a block, unless the kernel requires it.
"""

import importlib

from ..entry import Entry


def entry_of(kernel: str, small: bool) -> Entry:
    """Returns the entry of a name in the roster, such as "fla.chunk_gla"."""
    library, _, name = kernel.partition(".")
    entry: Entry = importlib.import_module(f"{__name__}.{library}").entries(small)[name]
    return entry
