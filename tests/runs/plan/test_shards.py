"""`--shard` and `kbench merge`."""

import json
from pathlib import Path

import pytest

from kbench.model.shards import Shard
from kbench.results.reader import load_results
from tests.support import runs
from tests.support.project import RUN, verdicts


def test_shards_merged_are_the_whole_run(project, undisturbed, kbench):
    for number in (1, 2, 3):
        holds_a_broken_row = any(Shard(number, 3).holds("mixed", f"n/number={case}") for case in (17, 23))
        status, _, _ = kbench(*RUN, "--shard", f"{number}/3", "--out", f"{number}.csv")
        assert status == holds_a_broken_row
    status, stdout, stderr = kbench("merge", "3.csv", "1.csv", "2.csv", "--out", "all.csv")
    assert (status, stdout, stderr) == (0, "Merged 60 rows of 3 files. Results: all.csv\n", "")
    assert verdicts("all.csv") == verdicts(undisturbed)
    assert {(row.selection, row.planned) for row in load_results("all.csv").rows} == {
        (row.selection, row.planned) for row in load_results(undisturbed).rows
    }

    assert kbench("merge", "1.csv", "3.csv", "--out", "part.csv")[0] == 1
    assert kbench(*RUN, "--out", "part.csv", "--resume")[0] == 1
    assert verdicts("part.csv") == verdicts(undisturbed)


def test_a_shard_with_no_case_is_no_failure(project, kbench):
    empty = next(number for number in (1, 2) if not Shard(number, 2).holds("mixed", "n/number=0"))
    status, stdout, _ = kbench(*RUN, "-k", "n/number=0", "--shard", f"{empty}/2", "--out", "none.csv")
    assert status == 0
    assert "holds 0 of the selection's 1 row" in stdout
    runs.save(Path("other.csv"), runs.run(0))
    assert kbench("merge", "none.csv", "other.csv", "--out", "all.csv")[0] == 0


def test_the_split_is_the_same_in_every_release():
    owners = [next(n for n in range(1, 5) if Shard(n, 4).holds("sub", f"c{number}")) for number in range(12)]
    assert owners == [1, 3, 4, 2, 3, 2, 3, 4, 1, 1, 1, 1]


def shard(number, total=3, **columns):
    rows = [row for row in runs.run(0) if Shard(number, total).holds(row.op, row.case)]
    selection = json.dumps({"shard": f"{number}/{total}"})
    return runs.changed(rows, **{"selection": selection, "planned": len(rows), "planned_in_all": 30, **columns})


def merged(kbench, *files, options=()):
    names = [runs.save(Path(f"{name}.csv"), rows) for name, rows in zip("abcdef", files, strict=False)]
    status, stdout, _ = kbench("merge", *names, "--out", "all.csv", *options)
    return status, " ".join(stdout.split()), load_results("all.csv")


def test_gaps_are_named_and_fail_a_comparison_too(kbench):
    status, said, results = merged(kbench, shard(1), shard(3)[:2])
    assert status == 1
    assert f"Gap: {30 - len(results.rows)} rows missing; b.csv (shard 3/3) has 2 of its {len(shard(3))};" in said
    assert "none of shard 2/3" in said
    assert runs.judged(runs.run(1), results.rows).fails


def test_a_file_given_twice_counts_once(kbench):
    status, said, results = merged(kbench, shard(1), shard(2), shard(3), shard(1))
    assert (status, len(results.rows), results.is_cut_short) == (0, 30, False)
    assert f"Duplicates: {len(shard(1))} rows in a.csv, d.csv" in said


def test_a_pass_does_not_hide_its_failing_duplicate(kbench):
    failed = runs.untimed(shard(1)[0], "fail", "wrong values: 1")
    status, said, results = merged(kbench, shard(1), shard(2), shard(3), [failed])
    assert status == 1
    assert f"(sub {failed.case} triton). They differ" in said
    assert [row.case for row in results.rows if row.is_broken] == [failed.case]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"hardware": "Another GPU"}, "Mixed hardware: A GPU in a.csv; Another GPU in c.csv"),
        ({"seed": 5}, "Mixed seeds: 0 in a.csv, 5 in c.csv"),
        ({"code": "xb"}, "Mixed code: xa in a.csv, xb in c.csv"),
    ],
)
def test_shards_of_unlike_runs_are_named(kbench, columns, message):
    status, said, _ = merged(kbench, shard(1, code="xa"), shard(2, code="xa"), shard(3, **{"code": "xa", **columns}))
    assert status == 1
    assert message in said


def test_mixed_hardware_that_does_no_harm_is_only_named(kbench):
    others = shard(3, hardware="Another GPU")
    for third, options in ((others, ["--allow-different-hardware"]), (list(map(runs.untimed, others)), [])):
        status, said, _ = merged(kbench, shard(1), shard(2), third, options=options)
        assert (status, "Mixed hardware" in said) == (0, True)


def test_runs_of_different_selections_join(kbench):
    first = runs.changed(runs.run(0), planned=30, selection='{"ops":["sub"]}')
    status, _, results = merged(kbench, first, runs.changed(first, op="other", selection='{"ops":["other"]}'))
    assert (status, len(results.rows), results.is_cut_short) == (0, 60, False)


def test_a_file_of_format_1_merges_whole(kbench):
    released = Path(__file__).parents[2] / "results/released/format-1.csv"
    kbench("merge", released, "--out", "all.csv")
    before, after = ({row.key: row.time_us for row in load_results(x).rows} for x in (released, "all.csv"))
    assert before == after


def test_a_shard_answers_only_for_its_own_part_of_a_baseline():
    assert not runs.judged(runs.run(1), shard(2)).fails
    assert runs.news(runs.judged(runs.run(0), shard(2)[1:])) == {shard(2)[0].case: "missing"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(
            (["--shard", text], "--shard takes I/N with I from 1 to N")
            for text in ("0/4", "5/4", "1/0", "2", "a/b", "")
        ),
        (["--shard", "1/999999"], "at most 10,000"),
        (["--device", "cpu,cuda:0"], "--device takes the CPU or GPUs"),
        (["--device", "cuda:0", "--device", "cuda:99"], "there is no device cuda:"),
        (["--ray", "127.0.0.1:1", "--device", "cuda:1"], "the cluster chooses the GPUs"),
        (["--resume", "--out", "/dev/null"], "not a regular file"),
    ],
)
def test_bad_usage(kbench, arguments, message):
    status, _, stderr = kbench("run", "sub", *arguments)
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr


def test_a_shard_of_skips_is_no_failure_unless_all_of_them_are(project, undisturbed, kbench):
    rows = load_results(undisturbed).rows
    skipped = next(row for row in rows if row.status == "skip")
    number = next(each for each in (1, 2) if Shard(each, 2).holds(*skipped.key[:2]))
    passed = next(row for row in rows if row.status == "pass" and not Shard(number, 2).holds(*row.key[:2]))
    for cases, status in ((f"{skipped.case},{passed.case}", 0), (skipped.case, 2)):
        for shard_number in (1, 2):
            assert kbench(*RUN, "-k", cases, "--shard", f"{shard_number}/2", "--out", f"{shard_number}.csv")[0] == 0
        assert kbench("merge", "1.csv", "2.csv", "--out", "all.csv")[0] == status


def test_merge_notes_another_build_of_a_library(kbench):
    files = [runs.save(Path(f"{n}.csv"), shard(n, 2, loaded=f"./my lib.so@{n:012}")) for n in (1, 2)]
    assert "Mixed builds: ./my lib.so differs between 1.csv, 2.csv." in kbench("merge", *files, "--out", "all.csv")[1]


def test_merge_writes_nothing_that_could_not_be_read(kbench, monkeypatch):
    files = [runs.save(Path(f"{number}.csv"), shard(number, 2)) for number in (1, 2)]
    before = files[0].read_bytes()
    monkeypatch.setattr("kbench.results.writer.MAX_BYTES", max(each.stat().st_size for each in files))
    for out in ("all.csv", "1.csv"):
        status, _, stderr = kbench("merge", *files, "--out", out)
        assert (status, "a result file holds" in stderr) == (2, True)
    assert (Path("all.csv").exists(), files[0].read_bytes()) == (False, before)
