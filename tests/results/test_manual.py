"""docs/results.md agrees with the declarations of columns, causes, stages and remarks."""

import re

import pytest

from kbench.model.outcome import Cause, Remark, Stage
from kbench.results.schema import COLUMNS_BY_NAME
from tests.support.commands import ROOT

PAGE = (ROOT / "docs/results.md").read_text("utf-8")


def table(first_header):
    """Returns the text of the page's table whose first column has this header."""
    return re.search(rf"(?m)^\| {first_header} \|.*\n(\|.*\n)+", PAGE)[0]


def test_every_column_has_a_description_or_refers_to_one():
    for name, column in COLUMNS_BY_NAME.items():
        assert bool(column.description) != bool(column.see), name
        assert COLUMNS_BY_NAME[column.see or name].description, name


def test_the_table_of_columns_is_as_declared():
    expected = "| column | content |\n| --- | --- |\n"
    for name, column in COLUMNS_BY_NAME.items():
        if column.description:
            names = [f"`{other}`" for other, each in COLUMNS_BY_NAME.items() if name in (other, each.see)]
            expected += f"| {', '.join(names)} | {column.description} |\n"
    if table("column") != expected:
        pytest.fail(f"Replace the table of columns in docs/results.md with:\n\n{expected}", pytrace=False)


def test_the_table_of_causes_lists_each_with_its_status():
    listed = re.findall(r"(?m)^\| `(.*?)` \| `(.*?)` \| \S", table("cause"))
    assert listed == [(cause.value, cause.status) for cause in Cause]


def test_the_table_of_remarks_lists_each_once():
    first_cells = re.findall(r"(?m)^\| (.*?) \|", table("remark"))
    assert sorted(re.findall("`(.*?)`", " ".join(first_cells))) == sorted(each.value for each in Remark)


def test_each_stage_is_listed_once():
    paragraph = re.search(r"(?s)A worker's stages are .*?\n\n", PAGE)[0]
    assert sorted(re.findall("`(.*?)`", paragraph)) == sorted(each.value for each in Stage)
