import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from judges.charts.executor import run_checks
from judges.charts.llm.check_notation import parse_check
from judges.charts.table import read_table
from judges.prompts import load_prompt
from judges.settings import JudgeSettings

CHART = read_table("Year,Peru,Chile\n2017,10,50\n2018,30,45\n2019,20,40\n")


@pytest.mark.parametrize(
    ("true_check", "false_check"),
    [
        ("at('Peru','2019') == '20'", "at('Peru','2019') == '30'"),
        ("at('Peru', 2019) > -5", "at('Peru', 2019) < 20"),
        ("at('Peru','2019') != at('Chile','2019')", "at('Peru') > at('Chile')"),
        ("sum(at('Chile')) > sum(at('Peru'))", "mean(at('Chile')) < highest(at('Peru'))"),
        ("change(at('Peru','2017'),at('Peru','2019')) == '100%'", "sum(at('Peru')) == '90'"),
        ("highest(at('Peru'),2) == '20'", "lowest(at()) == '20'"),
        ("every(at('Chile')) > '35'", "every(at('Peru')) > '15'"),
        ("rank('2018','highest',1,at('Peru'))", "rank('2018','lowest',1,at('Peru'))"),
        ("count(at() > '40') == 2", "count(at('Peru') > '15') == 3"),
        ("count('series') == 2", "count(at()) == 5"),
        ("trend(at('Peru','2018..2019'),'down')", "steady(at('Peru'),'up')"),
        ("has('Peru')", "has('2005')"),
        ("calc('(9+5)/2') == '7'", "calc('(9+5)/2') == '14'"),
    ],
)
def test_parse_check_output_runs_in_executor(true_check, false_check):
    verdicts = [
        run_checks([parse_check(text)], CHART, 0.15).verdict for text in (true_check, false_check)
    ]
    assert verdicts == ["supported", "unsupported"]


def test_parse_check_accepts_every_example_in_prompt():
    lines = load_prompt("chart_checks", JudgeSettings()).splitlines()[1:-1]
    assert len(lines) > 10
    assert all(parse_check(re.sub(r" \([a-z].*", "", line)) for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Peru is 20",
        "at('Peru')",
        "at('Peru') >= '20'",
        "at('Peru') == None",
        "at(label='Peru') == '20'",
        "at('A') > at('B') > at('C')",
        "trend(at(),'sideways')",
        "count(at()) > 2",
        "highest(sum(at())) == '1'",
        "print('hello')",
        "-" * 990 + "1",
        "has('" + "x" * 2000 + "')",
    ],
)
def test_parse_check_returns_none_for_invalid_notation(text):
    assert parse_check(text) is None


WORDS = [
    "at(",
    "sum(",
    "rank(",
    "count(",
    "highest(",
    ")",
    ",",
    "'Peru'",
    "'2018..'",
    "0",
    "-",
    "==",
    ">",
]


@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text())
def test_parse_check_returns_runnable_check_or_none(text):
    check = parse_check(text)
    assert check is None or run_checks([check], CHART, 0.15).reason
