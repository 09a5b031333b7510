"""Compares the compiled kernels of one case in two `kbench inspect` files. They have no noise, so any loss counts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from ..model.targets import Kernel, Widths
from ..results.kernels import parse_kernels
from .verdicts import Verdict

T = TypeVar("T")


class _Finding(NamedTuple):
    verdict: Verdict
    words: str


@lru_cache(maxsize=4096)
def judge_kernels(base_cell: str, new_cell: str) -> tuple[Verdict, str]:
    """Returns the verdict on two `kernels` cells, and a description of each change.

    Narrower loads or stores and more spills are regressions. Registers and shared memory are only reported.
    """
    base, new = ({each.name: each for each in parse_kernels(cell)} for cell in (base_cell, new_cell))
    pairs = [(name, base[name], kernel) for name, kernel in new.items() if name in base]
    gone, added = list(_only_in(base, new).values()), list(_only_in(new, base).values())
    changes = [(name, list(_compare(before, after))) for name, before, after in pairs]
    if gone and added:
        changes.append((f"{_names(added)} in the place of {_names(gone)}", list(_compare_groups(gone, added))))
    else:
        changes += [(each.name, [_Finding(Verdict.SAME, "no longer launched")]) for each in gone]
        changes += [(each.name, [_judge_new_kernel(each)]) for each in added]

    verdicts = {finding.verdict for _, findings in changes for finding in findings}
    verdict = next((each for each in (Verdict.REGRESSED, Verdict.IMPROVED) if each in verdicts), Verdict.SAME)
    changes.sort(key=lambda change: all(each.verdict is not verdict for each in change[1]))
    said = (f"{name}: {', '.join(each.words for each in findings)}" for name, findings in changes if findings)
    return verdict, "; ".join(said)


def _compare(base: Kernel, new: Kernel) -> Iterator[_Finding]:
    yield from _compare_widths("loads", base.loads, new.loads)
    yield from _compare_widths("stores", base.stores, new.stores)
    if base.spills != new.spills:
        verdict = Verdict.REGRESSED if new.spills > base.spills else Verdict.IMPROVED
        yield _Finding(verdict, f"spills from {base.spills:,} to {new.spills:,} bytes")
    if base.registers != new.registers:
        yield _Finding(Verdict.SAME, f"registers from {base.registers} to {new.registers}")
    if base.shared != new.shared:
        yield _Finding(Verdict.SAME, f"shared memory from {base.shared:,} to {new.shared:,} bytes")


def _compare_widths(kind: str, base: Widths, new: Widths) -> Iterator[_Finding]:
    moves: dict[tuple[int, int], list[str]] = defaultdict(list)
    for pointer in new:
        if pointer in base:
            moves[base[pointer], new[pointer]].append(pointer)
    gone, added = _only_in(base, new), _only_in(new, base)
    if gone and added:  # renaming a parameter must not hide a change
        moves[max(gone.values()), max(added.values())] += added
    for (before, after), pointers in moves.items():
        if before != after:
            verdict, verb = (Verdict.REGRESSED, "narrowed") if after < before else (Verdict.IMPROVED, "widened")
            yield _Finding(verdict, f"{kind} of {' and '.join(pointers)} {verb} from {before} to {after} bytes")


def _compare_groups(gone: Sequence[Kernel], added: Sequence[Kernel]) -> Iterator[_Finding]:
    findings = list(_compare(_summarise(gone), _summarise(added)))
    yield from findings or [_Finding(Verdict.SAME, "the same figures")]


def _summarise(kernels: Sequence[Kernel]) -> Kernel:
    """Summarises several kernels as one, with their largest resource use and their widest accesses."""
    # An autotuner is free to pass over the candidates that spill.
    fewest = min((each.spills for each in kernels if each.is_candidate), default=0)
    spills = max([fewest, *(each.spills for each in kernels if not each.is_candidate)])
    loads, stores = _widest([each.loads for each in kernels]), _widest([each.stores for each in kernels])
    return Kernel(
        "", max(each.registers for each in kernels), spills, max(each.shared for each in kernels), loads, stores
    )


def _widest(widths: Sequence[Widths]) -> Widths:
    return {pointer: max(other.get(pointer, 0) for other in widths) for each in widths for pointer in each}


def _judge_new_kernel(kernel: Kernel) -> _Finding:
    if kernel.spills and not kernel.is_candidate:
        return _Finding(Verdict.REGRESSED, f"newly launched, and spills {kernel.spills:,} bytes")
    return _Finding(Verdict.SAME, "newly launched")


def _only_in(ours: Mapping[str, T], theirs: Mapping[str, T]) -> dict[str, T]:
    return {name: each for name, each in ours.items() if name not in theirs}


def _names(kernels: Sequence[Kernel]) -> str:
    """Lists the kernels' names, with all the autotuning candidates of one kernel as `name[...]`."""
    names = [each.name.partition("[")[0] + ("[...]" if each.is_candidate else "") for each in kernels]
    return " and ".join(dict.fromkeys(names))
