import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lmms_faithful.reporting.tables import NumericCell, Table
from tests.support.run_factories import INJECTION_TEXT

NUMERIC_TABLE = Table(
    "t",
    "Rates in %",
    ["Model", "Rate ↓"],
    [["a", NumericCell(-1.234, -3, 0.5, bold=True)], ["b", NumericCell(2, sd=0.25)], ["c", None]],
)
TEXTS = st.text(INJECTION_TEXT + "|*_[]()`~#!ab", min_size=1).filter(
    lambda text: text == text.strip()
)


def make_text_table(text):
    return Table("t", "Caption", ["Text"], [[text]])


def test_table_formats_interval_or_deviation():
    assert "| a     | **-1.23** [-3.00, 0.50] |" in NUMERIC_TABLE.to_markdown()
    assert r"a & \textbf{$-$1.23} [$-$3.00, 0.50] \\" in NUMERIC_TABLE.to_latex()
    assert r"b & 2.00 (0.25) \\" in NUMERIC_TABLE.to_latex()
    assert r"\caption{Rates in \%}" in NUMERIC_TABLE.to_latex()
    assert list(csv.reader(io.StringIO(NUMERIC_TABLE.to_csv()))) == [
        ["Model", "Rate ↓", "Rate ↓ low", "Rate ↓ high", "Rate ↓ sd"],
        ["a", "-1.234", "-3", "0.5", ""],
        ["b", "2", "", "", "0.25"],
        ["c", "", "", "", ""],
    ]


@pytest.mark.parametrize(
    "text", [INJECTION_TEXT, "+1", "-2+3", "@SUM(A1)", " =1", "\tx", '="a,\nb"']
)
def test_to_csv_escapes_formulas(text):
    assert list(csv.reader(io.StringIO(make_text_table(text).to_csv()))) == [["Text"], [f"'{text}"]]


@given(TEXTS)
def test_to_markdown_escapes_special_characters(text):
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(make_text_table(text).to_markdown())
    )
    *_, cell = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]


@given(TEXTS)
def test_to_latex_escapes_special_characters(text):
    line = make_text_table(text).to_latex().split("\\midrule\n")[1].split(" \\\\\n\\bottomrule")[0]
    unescaped = re.sub(r"\\text\w+\{\}|\\[&%$#_{}]|\{[\[\]*]\}", "", line)
    assert not set(unescaped) & set("\\&%$#_{}~^<>|[*")


def test_to_markdown_replaces_control_characters():
    assert "| a [2J b |" in make_text_table("a\x1b[2J\nb").to_markdown().replace("\\", "")
