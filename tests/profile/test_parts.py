"""The parts of a profile that need no device."""

import struct

import pytest

from kbench.model.errors import UsageError
from kbench.model.outcome import Location
from kbench.model.profile import Profile, Step, Tried, Tuning, Verdict, gaps_us
from kbench.model.targets import Kernel
from kbench.profile import counters
from kbench.profile.cover import as_source, smallest_cover
from kbench.profile.findings import findings_on
from kbench.profile.grids import scaled, tile_sizes
from kbench.profile.occupancy import Multiprocessors, occupancy_of
from kbench.profile.race import Race
from kbench.profile.timeline import steps_of
from kbench.render.profile import print_profiles
from kbench.results.schema import Row
from kbench.runs.profiling import Profiled, parse_axes
from kbench.timing.cupti import Activity, Resources

H100 = Multiprocessors(132, (9, 0), 2048, 65536, 228 * 1024)


def launch(us, start_us=0, programs=16384, threads=128, registers=32, **others):
    step = Step("scale", start_us, us, grid=(programs, 1, 1), block=(threads, 1, 1), registers=registers, **others)
    return step._replace(occupancy=occupancy_of(step, H100))


@pytest.mark.parametrize(
    ("step", "blocks", "limit"),
    [
        (launch(1, registers=72), 7, "registers"),
        (launch(1, threads=256, registers=255), 1, "registers"),
        (launch(1, shared=96 * 1024), 2, "shared memory"),
        (launch(1, threads=1024), 2, "threads"),
        (launch(1, threads=32, registers=16), 32, "blocks"),
    ],
)
def test_occupancy(step, blocks, limit):
    assert (step.occupancy.per_multiprocessor, step.occupancy.limited_by) == (blocks, limit)


def test_a_kernels_record_gives_its_step():
    # CUpti_ActivityKernel10 up to `localMemoryPerThread`, field by field.
    record = struct.pack("IBBHIIQQQIII3i3iiiI", 10, 0, 0, 40, 0, 0, 1, 2, 3, 0, 1, 7, 8, 4, 2, 128, 1, 1, 16, 512, 24)
    kernel = Activity(10, 0, 4000, 9000, b"scale", Resources.of(record))
    copy, step = steps = steps_of([Activity(1, 64, 1000, 2000), kernel])
    assert (copy.grid, gaps_us(steps)) == ((), [0, 2])
    assert step == Step("scale", 3, 5, stream=7, grid=(8, 4, 2), block=(128, 1, 1), registers=40, spills=24, shared=528)


LINE = Location("k.py", 12, "x = x.contiguous()")
NARROW = [Kernel("scale", 32, 0, 0, {"x": 4}, {"out": 4})]


@pytest.mark.parametrize(
    ("profile", "of_limit", "first"),
    [
        (
            Profile([launch(41, operator="aten::clone", location=LINE), launch(59, 41)]),
            0.5,
            "A copy from .contiguous() at k.py:12 takes 41%",
        ),
        (
            Profile([launch(200, programs=1024, threads=32, registers=255, spills=1424)]),
            0.15,
            "scale spills 1,424 bytes",
        ),
        (Profile([launch(300, programs=32)]), 0.1, "scale has 32 programs on 132 SMs"),
        (Profile([launch(300)], compiled=NARROW), 0.1, "scale loads 4 bytes at a time"),
        (Profile([launch(300, counters={counters.LOAD_EFFICIENCY: 12.5})]), 0.1, "scale's loads are not coalesced"),
        (Profile([launch(30), launch(30, 50)], synchronisations=[LINE]), 0.9, "The host waits for the GPU at k.py:12"),
        (Profile([launch(2, 10 * at) for at in range(9)]), 0.1, "The host queues 9 launches too slowly"),
        (Profile([launch(300)], compiled=NARROW), 0.95, "The call is at 95% of the roofline"),
    ],
)
def test_the_first_finding_names_the_cause(profile, of_limit, first, capsys):
    row = Row(op="op", case="[bold]", backend="mine", time_us=1.0, ceiling_share=of_limit)
    profile.findings = findings_on(profile, row)
    assert profile.findings[0].startswith(first)
    print_profiles([Profiled(row, profile)])
    assert "op on mine: [bold]" in (out := capsys.readouterr().out) and "limited by" in out and f"1. {first}" in out


def test_a_tiny_launch_has_no_finding():
    assert findings_on(Profile([launch(2, programs=1)], compiled=NARROW), Row(ceiling_share=0.001)) == []


def test_slow_candidates_are_dropped_early_and_one_slow_round_drops_none():
    times = {
        "fast": iter([30, *[10] * 8]),
        "near": iter([10.5] * 9),
        "middling": iter([12] * 4),
        "slow": iter([40] * 2),
    }
    race = Race(list(times), lambda each: next(times[each]))
    assert len(list(race.run())) == 9 + 9 + 4 + 2
    assert (race.running, race.time_us("fast")) == (["fast", "near"], 10)


def tuning(*times):
    tried = (Tried((("B", at),), Verdict.RIGHT if us else Verdict.WRONG, us=us) for at, us in enumerate(times))
    return Tuning("k", (), tuple(tried))


@pytest.mark.parametrize(
    ("cases", "chosen"),
    [
        ([(10, 10.2, 20), (20, 10.2, 10)], [1]),
        ([(10, 11, 20), (20, 11, 10)], [0, 2]),
        ([(10, 11, 20), (None, 11, 20)], [1]),
        ([(20, 20, 10), (20, 21)], [0]),
        ([[10 if at == case else 20 for at in range(5)] for case in range(5)], [0, 1, 2, 3, 4]),
    ],
    ids=["one is near enough", "two", "wrong elsewhere", "not tried elsewhere", "many"],
)
def test_the_smallest_set(cases, chosen):
    assert [dict(each)["B"] for each in smallest_cover([tuning(*each) for each in cases])] == chosen


def test_a_configuration_as_source():
    assert as_source((("B", 64), ("num_warps", 8))) == "triton.Config({'B': 64}, num_warps=8)"


def attention(m, n, BLOCK_M: "tl.constexpr", BLOCK_N: "tl.constexpr"):  # noqa: F821
    start, head = tl.program_id(0), tl.program_id(axis=1)  # noqa: F821
    rows = start * BLOCK_M + tl.arange(0, BLOCK_M)  # noqa: F821
    for step in range(0, rows, BLOCK_N):
        yield head, step * BLOCK_N, (rows // BLOCK_N) * BLOCK_N


def test_a_grid_follows_only_the_size_that_multiplies_its_program_id():
    assert tile_sizes(attention) == {(0, "BLOCK_M")}
    arguments = {"m": 130, "n": 130, "BLOCK_M": 64, "BLOCK_N": 64}
    assert scaled((3, 8), attention, arguments, {"BLOCK_M": 16, "BLOCK_N": 32}) == ((9, 8), {"BLOCK_M"})
    assert scaled((3, 8), attention, arguments, {"BLOCK_N": 32}) == ((3, 8), set())


def product(m, n, k, BM: "tl.constexpr", BN: "tl.constexpr", GROUP: "tl.constexpr"):  # noqa: F821
    pid, across = tl.program_id(0), tl.cdiv(n, BN)  # noqa: F821
    first = pid // (GROUP * across) * GROUP
    row, column = first + pid % GROUP, pid % (GROUP * across) // GROUP
    return row * BM, column * BN


@pytest.mark.parametrize(("values", "size"), [({"GROUP": 16}, 9), ({"BM": 256}, 6), ({"BM": 64, "BN": 64}, 36)])
def test_a_grid_of_a_products_tiles(values, size):
    arguments = {"m": 384, "n": 384, "k": 64, "BM": 128, "BN": 128, "GROUP": 8}
    assert scaled((9,), product, arguments, values)[0] == (size,)


def test_ncus_lines_are_split_into_cases():
    def line(number, name, value):
        return f'"{number}","{name}","lts__t_sector_hit_rate.pct","{value}"'

    kernels = [("at::spin_kernel(long)", 0), ("a", "12.5"), ("b", "n/a"), ("at::spin_kernel(long)", 0), ("a", "50")]
    lines = ["==PROF== Connected", '"ID","Kernel Name","Metric Name","Metric Value"']
    lines += [line(at, *each) for at, each in enumerate(kernels)]
    assert counters.parse("\n".join(lines), 2) == [[{"L2 hits": 12.5}, {}], [{"L2 hits": 50}]]
    assert "administrators" in counters.parse("==ERROR== ERR_NVGPUCTRPERM - The user does not", 1)


def test_axes_are_parsed():
    assert parse_axes(["B=1, 2,2", "F=true,0.5,ieee", "B=4"]) == (("B", (1, 2, 4)), ("F", (True, 0.5, "ieee")))
    for bad in (["B"], ["B=,"], ["1B=2"], [f"{name}=1,2,3,4,5,6" for name in "abcd"]):
        with pytest.raises(UsageError, match="--tune"):
            parse_axes(bad)
