"""Result files as people really save them."""

import csv
import gzip
import io
import re
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench.model.errors import UsageError
from kbench.results.numbers import find_decimal_marks, parse_number
from kbench.results.reader import load_results, load_to_compare
from kbench.results.schema import MAX_BYTES
from tests.support.runs import HOSTILE, judged, news, run, save, untimed

ROWS = [*run(1, 3, time_us=4.5), untimed(run(1, 4)[3], "error", HOSTILE), untimed(run(1, 5)[4])]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return save(tmp_path_factory.mktemp("clean") / "clean.csv", ROWS)


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_results(tmp_path / "a.csv")

    return load


def frame(text):
    return pd.read_csv(io.StringIO(text))


def edited(text, line, **cells):
    rows = list(csv.reader(io.StringIO(text)))
    for column, cell in cells.items():
        rows[line - 1][rows[0].index(column)] = cell
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


def first_number(delimiter, *columns):
    marks = find_decimal_marks({str(number): cells for number, cells in enumerate(columns)}, delimiter)
    return parse_number(columns[0][0], marks["0"])


SAVED = {
    "windows-1252": lambda text: text.encode("cp1252"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16 with tabs": lambda text: frame(text).to_csv(sep="\t", index=False).encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "decimal commas": lambda text: frame(text).to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": lambda text: frame(text).to_csv(decimal=",", index=False),
    "a column left with points": lambda text: (
        frame(text).astype({"ceiling_share": str}).to_csv(sep=";", decimal=",", index=False)
    ),
    "pipes": lambda text: frame(text).to_csv(sep="|", index=False),
    "local time": lambda text: text.replace("2026-01-01T00:00:00Z", "2026-01-01 05:30:00+05:30"),
    "sep line": lambda text: "sep=;\n" + frame(text).to_csv(sep=";", index=False),
    "index": lambda text: frame(text).to_csv(),
    "spelt NaN": lambda text: frame(text).fillna({"detail": "", "timer": ""}).to_csv(na_rep="NaN"),
    "all quoted": lambda text: frame(text).to_csv(quoting=csv.QUOTE_ALL),
    "reordered and extra": lambda text: frame(text).iloc[:, ::-1].assign(note="a\nb").to_csv(index=False),
    "header case": lambda text: frame(text).rename(columns=lambda name: f" {name.upper().replace('_', ' ')}").to_csv(),
    "blank rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "title": lambda text: 'Tuesday; "op" results,,\n\n' + text,
    "trailing commas": lambda text: text.replace("\n", ",,\n"),
    "header again": lambda text: text + text.partition("\n")[0],
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_reads_like_the_clean_one(clean, load, how):
    def comparable(rows):
        spelt = dict.fromkeys(["triton", "python", "kbench", "commit"], "")  # empty text may come back as "NaN"
        return [replace(row, **spelt) for row in rows]

    results = load(SAVED[how](clean.read_text()))
    assert (comparable(results.rows), results.warnings) == (comparable(load_results(clean).rows), [])
    assert results.rows[0].time_us == ROWS[0].time_us
    assert results.rows[3].detail == HOSTILE.replace("\x1b", r"\x1b")


@pytest.mark.parametrize(
    ("cells", "delimiter", "first"),
    [
        (["1,234", "4,5"], ",", 1.234),
        (["1,234", "4.5"], ",", 1234),
        (["1,234"], ";", 1.234),
        (["1.234", "0,5"], ";", 1234),
        (["1.234", "0.5"], ";", 1.234),
        (["1.234"], "\t", 1.234),
        (["1.234,5"], ";", 1234.5),
        (["1,234,567.5"], ",", 1234567.5),
        (["1\u202f234,5"], ";", 1234.5),
        (["4,4E-07"], ";", 4.4e-7),
        (["92%"], ",", 0.92),
    ],
)
def test_numbers(cells, delimiter, first):
    assert first_number(delimiter, cells) == first
    assert first_number(delimiter, cells[:1], cells[1:]) == first


@pytest.mark.parametrize(
    ("delimiter", "columns"),
    [
        (",", [["1,234"]]),
        ("\t", [["1,234"]]),
        (";", [["1.234"]]),
        (";", [["1,234", "4,5", "4.5"]]),
        (";", [["1,234"], ["4,5"], ["4.5"]]),
    ],
)
def test_an_ambiguous_number_is_never_guessed(delimiter, columns):
    with pytest.raises(ValueError, match="decimal mark or a thousands separator"):
        first_number(delimiter, *columns)


@pytest.mark.parametrize("cell", ["12 34", "1,23,4", ".", "e5", "%"])
def test_stray_separators_make_no_number(cell):
    with pytest.raises(ValueError, match="is not a number"):
        parse_number(cell, ".")


def test_a_column_that_was_left_as_text_does_not_confuse_the_others():
    assert first_number(";", ["1,234", "4,5"], ["4.5"]) == 1.234


@pytest.mark.parametrize(
    ("delimiter", "column", "cell", "time"),
    [
        (";", "speedup", "1,25", 2400),
        ("\t", "speedup", '"1,25"', 2400),
        ("\t", "detail", "1,234 of 2,145 elements", 2.4),
        ("\t", "bytes", "12,288.0", 2.4),
    ],
)
def test_a_decimal_comma_in_any_numeric_column_says_what_a_point_means(tmp_path, delimiter, column, cell, time):
    (tmp_path / "a.csv").write_text(f"op;case;backend;time_us;{column}\na;b;c;2.400;{cell}\n".replace(";", delimiter))
    assert load_to_compare(str(tmp_path / "a.csv")).rows[0].time_us == time


def test_a_column_of_notes_may_have_the_name_of_one_of_ours(load):
    assert load("Remarks,op,case,backend,time_us,remarks\nlook at this,a,b,c,1,varies").rows[0].remarks == "varies"


def test_a_cell_may_be_longer_than_the_csv_module_allows_by_default(load):
    limit = csv.field_size_limit()
    assert len(load(f"op,case,backend,time_us,loaded\na,b,c,1,{'x' * 2 * limit}").rows[0].loaded) == 2 * limit
    assert csv.field_size_limit() == limit


def test_a_name_is_the_same_however_its_accents_are_composed(load):
    assert load("op,case,backend,time_us\na,o\u0308,c,1").rows[0].case == "\u00f6"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-60], "line 6 is cut off"),
        (lambda text: text[: text.index("<script>")], "line 5 is cut off inside a quoted cell"),
        (lambda text: gzip.compress(text.encode())[:-20], "gzip file that is cut off"),
        (lambda text: edited(text, 3, case="c0"), r"lines 2 and 3 are duplicate rows that disagree \(sub c0 triton\)"),
        (lambda text: edited(text, 3, time_us="NaN"), "line 3: time_us is NaN"),
        (lambda text: edited(text, 3, time_us=""), "line 3: time_us is empty"),
        (lambda text: edited(text, 3, time_us="-4.5"), "line 3: time_us '-4.5' is negative"),
        (lambda text: edited(text, 3, host_us="0"), "line 3: host_us '0' is zero"),
        (lambda text: edited(text, 3, ref_us="inf"), "line 3: ref_us 'inf' is out of range"),
        (lambda text: edited(text, 3, time_us="04. Mai"), "line 3: time_us '04. Mai' is not a number"),
        (lambda text: edited(text, 4, rounds_us="1 nan 2 3 4 5 6"), "line 4: rounds_us .* has a round that is NaN"),
        (lambda text: edited(text, 4, rounds_us="1 2 nan"), "line 4: rounds_us .* has a round that is NaN"),
        (lambda text: edited(text, 4, rounds_us="1 -2"), "has a round that is negative"),
        (lambda text: edited(text, 4, rounds_us="1 " * 101), "more than 100 rounds"),
        (lambda text: edited(text, 2, time_us="4512", rounds_us="4.512"), "line 2: .* decimal point was lost"),
        (lambda text: edited(text, 2, first_index="third"), r"line 2: first_index 'third' is not an index"),
        (lambda text: text + "a," * 500 + "a\n", "line 7 has 501 cells"),
        (lambda text: edited(edited(text, 2, detail="two\nlines"), 3, time_us="-1"), "line 4: time_us '-1'"),
        (lambda text: bytes(range(128, 256)) * 9, "not text"),
        (lambda text: text.encode("utf-16-le"), "save it as CSV UTF-8"),
        (lambda text: text.encode("utf-32"), "save it as CSV UTF-8"),
        (lambda text: 'op,case,backend,time_us\na,"b"c,d,1\n', "line 2 is not valid CSV"),
        (lambda text: edited(text, 2, status="ok"), "line 2: status 'ok' is not one of pass, fail"),
        (lambda text: edited(text, 2, case=" "), "line 2: case is empty"),
        (lambda text: edited(text, 6, format="2", time_us="?"), "has format 2, and this kbench reads up to 1"),
        (lambda text: "format,kernel\n2,a\n", "has format 2"),
        (lambda text: edited(text, 1, host_us="time_us"), "two columns named time_us"),
        (lambda text: edited(text, 1, time_us="Time (µs)", host_us="Time_US"), "two columns named time_us"),
        (lambda text: edited(text, 1, backend="x"), "no column backend"),
        (lambda text: edited(text, 1, time_us="time_ms"), "no column time_us"),
        (lambda text: text.partition("\n")[0], "a header and no rows"),
        (lambda text: "\n", "it is empty"),
        (lambda text: b"PK\x03\x04", "save the sheet as CSV"),
        (lambda text: "op,case,backend,time_us\na,b,c,4,5\n", "line 2 has 5 cells"),
        (lambda text: "op,case,backend,time_us\na,b,c,nan\n", "line 2: time_us is NaN"),
        (lambda text: "op,case,backend,time_us,host_us\na,b,c,,1\n", "line 2: time_us is empty"),
        (lambda text: 'op,case,backend,time_us\na,b,c,"1,234"\n', "decimal mark or a thousands separator"),
    ],
)
def test_damage_is_named(clean, load, damage, message):
    with pytest.raises(UsageError, match=f"cannot read .*a.csv: .*{message}"):
        load(damage(clean.read_text()))


def test_the_row_limit(load, monkeypatch):
    monkeypatch.setattr("kbench.results.sheet.MAX_ROWS", 1000)
    for rows in (1001, 3000):
        with pytest.raises(UsageError, match="more than 1,000 rows"):
            load("op,case,backend,time_us\n" + "a,b,c,1\n" * rows)


def test_the_size_limit_holds_before_and_after_decompression(tmp_path, load, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as big:
        big.truncate(MAX_BYTES + 1)
    with pytest.raises(UsageError, match="larger than 512 MiB"):
        load_results(tmp_path / "big.csv")
    monkeypatch.setattr("kbench.results.sheet.MAX_BYTES", 2**23)
    with pytest.raises(UsageError, match="larger than 8 MiB"):
        load(gzip.compress(bytes(2**20)) * 9)


def test_exact_duplicates_and_a_run_cut_short_are_named(clean, load):
    text = edited(clean.read_text(), 2, planned="9")
    results = load(text + text.splitlines()[2])
    assert len(results.rows) == 5
    assert re.search(r"exact duplicate .* 1 row \(line 7\).*5 of the 9 rows", " ".join(results.warnings))


def test_an_edited_time_is_believed_and_named(clean, load):
    new = load(edited(clean.read_text(), 3, time_us="9"))
    assert "time_us does not agree with rounds_us in 1 row (line 3)" in new.warnings[0]
    assert new.rows[1].speedup == pytest.approx(new.rows[1].ref_us / 9)
    comparison = judged(ROWS[:3], new.rows[:3])
    assert news(comparison) == {"c1": "regressed"}
    assert "threshold alone" in comparison.notes[0]


@pytest.mark.parametrize("line", [2, 4])
@pytest.mark.parametrize("rounds", [[5], [4, 5, 6], list(range(1, 10))])
def test_rows_may_differ_in_their_number_of_rounds(clean, load, line, rounds):
    expected = [list(row.rounds_us) for row in load(clean.read_text()).rows]
    expected[line - 2] = rounds
    results = load(edited(clean.read_text(), line, time_us="5", rounds_us=" ".join(map(str, rounds))))
    assert [list(row.rounds_us) for row in results.rows] == expected


def test_a_time_that_was_only_rounded_keeps_its_rounds(clean, load):
    results = load(edited(clean.read_text(), 2, time_us=f"{ROWS[0].time_us:.1f}"))
    assert (results.warnings, len(results.rows[0].rounds_us)) == ([], 7)


def test_a_hand_made_file_is_compared_by_threshold(load):
    base = load("op,case,backend,time_us\na,slow,c,100\na,fast,c,100\na,edge,c,100\na,tiny,c,1").rows
    new = load("Op, Case, Backend, Time (µs)\na, slow, c, 106\na, fast, c, 90\na, edge, c, 105\na, tiny, c, 1.4").rows
    comparison = judged(base, new)
    assert news(comparison) == {"slow": "regressed", "fast": "improved"}
    assert "Judged by the threshold alone" in comparison.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a", "µs", "größe", "é", "café €", "{[(*^%$#@!)]}" * 9])
@pytest.mark.parametrize("rows", [1, 300])
def test_a_name_survives_each_encoding(load, encoding, name, rows):
    others = "".join(f"sub,c{number},mine,1.5\n" for number in range(rows - 1))
    assert load(f"op,case,backend,time_us\n{others}sub,{name},mine,1\n".encode(encoding)).rows[-1].case == name


@pytest.mark.parametrize("name", ["形状", "размер", "🙂", "ж±", "€1"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_any_script_survives_unicode(load, encoding, name):
    assert load(f"op,case,backend,time_us\nsub,{name},mine,1\n".encode(encoding)).rows[0].case == name


@settings(max_examples=150)
@given(st.data())
@pytest.mark.filterwarnings("error")
def test_no_damage_gives_anything_but_verdicts_or_a_message(clean, data):
    content = clean.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    junk = data.draw(st.binary(max_size=3) | st.sampled_from([b",", b'"', b"\n", b"e99", b"e-99", b"-", b" "]))
    damaged = clean.with_name("damaged.csv")
    damaged.write_bytes(content[:start] + junk + content[start + data.draw(st.integers(0, 30)) :])
    try:
        comparison = judged(ROWS, load_results(damaged).rows)
    except UsageError as error:
        assert re.search("cannot read|different hardware|no row in common", str(error))
    else:
        assert comparison.entries
