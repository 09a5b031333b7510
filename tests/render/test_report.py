"""`kbench report`."""

import base64
import random
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from tests.support.runs import HOSTILE, changed, run, save, scaled, timed_row, untimed

SHOWN = HOSTILE.replace("\x1b", r"\x1b")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f" {data}"


@pytest.fixture
def files(tmp_path):
    """The later run first."""
    later = changed(scaled(run(2, 4), time_us=1.5, ref_us=1.25), started="2026-02-01T00:00:00Z")
    later[0] = untimed(later[0], "fail", HOSTILE)
    later[1] = replace(later[1], layout=HOSTILE, dtype=HOSTILE)
    return save(tmp_path / "later.csv", later), save(tmp_path / "earlier.csv", run(1, 4))


def test_one_file_shows_failures_first_then_times(kbench, files):
    status, out, _ = kbench("report", files[0])
    text = " ".join(out.split())
    assert status == 0
    assert text.index(SHOWN) < text.index("kbench run sub -k c0 --backend triton --seed 0") < text.index("c1 150 150")
    assert "3 passed, 1 failed" in text


def test_several_files_show_the_trend_in_order_of_time(kbench, files):
    out = kbench("report", *files)[1]
    first, second = re.findall(r"^\d\. (\w+)\.csv +(\d) +(\d) +(\S+)% +(\S+)%", out, re.MULTILINE)
    assert first == ("earlier", "4", "0", "0.0", "0.0")
    assert (*second[:3], *(round(float(each)) for each in second[3:])) == ("later", "3", "1", 50, 20)


def test_different_machines_make_no_trend(kbench, files, tmp_path):
    out = kbench("report", files[1], save(tmp_path / "other.csv", changed(run(3, 4), hardware="Another")))[1]
    assert "Another" in out
    assert "Trend" not in out


def test_the_page_is_offline_inert_and_complete(kbench, files, tmp_path):
    pytest.importorskip("matplotlib")
    assert kbench("report", *files, "--html", "r.html") == (0, "Wrote r.html\n", "")
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "link", "iframe"}
    assert page.text.index(SHOWN) < page.text.index("Trend of sub") < page.text.index("Speedup over torch, 1 MB")
    assert re.search(r"contiguous 1\.00x", page.text)
    assert all(each.startswith(("#", "data:image/svg+xml")) for each in page.sources)


def test_an_operators_implementations_share_lines_bars_and_a_roofline(kbench, tmp_path):
    pytest.importorskip("matplotlib")
    noise, counted = random.Random(0), {"flops": 10**9, "peak_tflops": 800.0}
    rows = [
        timed_row(case, noise, time_us * size, backend=backend, bytes=10**6 * size, **counted)
        for case, size in {"a/16x16/bf16": 1, "a/32x32/bf16": 4, "a/64x64/bf16": 16, HOSTILE: 1}.items()
        for backend, time_us in {"one": 10.0, "two": 20.0}.items()
    ]
    assert kbench("report", save(tmp_path / "a.csv", rows), "--html", "r.html")[0] == 0
    page, source = Page(tmp_path / "r.html"), (tmp_path / "r.html").read_text()
    lines, roofline = (base64.b64decode(x.partition(",")[2]).decode() for x in page.sources if not x.startswith("#"))
    assert "bytes moved" in lines and "TFLOP/s" in roofline
    assert all(colour in chart for chart in (lines, roofline) for colour in ("#0072b2", "#d55e00", "#9aa0a6"))
    assert (source.count("<h3"), source.count("<i style"), "script" in page.tags) == (1, 3, False)


def test_a_page_never_replaces_a_result(kbench, files):
    before = files[1].read_bytes()
    status, _, err = kbench("report", files[0], "--html", files[1])
    assert (status, files[1].read_bytes()) == (2, before)
    assert "is not a kbench report" in err


def test_a_page_replaces_only_a_report(kbench, files, tmp_path):
    (tmp_path / "index.html").write_text("<title>My site</title>")
    assert kbench("report", files[0], "--html", "index.html")[0] == 2
    assert (tmp_path / "index.html").read_text() == "<title>My site</title>"
    assert [kbench("report", each, "--html", "r.html")[0] for each in files[:2]] == [0, 0]


def test_a_missing_extra_is_named(kbench, files, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    status, _, err = kbench("report", files[0], "--html", "r.html")
    assert status == 2
    assert "pip install matplotlib" in err
