import sys

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from faithful_core.errors import UserError
from judges.base import Failure
from judges.charts.claims import MAX_RESPONSE_CHARACTERS, ChartCase, ChartVerdict
from judges.charts.evidence import Evidence
from judges.charts.executor import recheck
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.charts.text.lexicon import PHRASE_TAGS
from judges.settings import JudgeSettings

BARS = read_table("Category,Value\nCategory A,75\nCategory B,60\nCategory C,40")
YEARS = read_table("Year,Exports,Imports\n2019,150,-\n2018,120,70\n2017,0,85.5")
QUESTION = "What is the value of the tallest bar?"


def judge_response(response, evidence=BARS, question="", tolerance=0.15):
    case = ChartCase(response, evidence, question)
    return LocalChartJudge(JudgeSettings(tolerance=tolerance)).judge([case])[0]


def test_local_judge_flags_previous_year_in_first_paper_example():
    verdict = judge_response(
        "The chart shows that Category A has a value of 75, which represents a 25% increase "
        "from the previous year's value of 60.",
        question=QUESTION,
    )
    assert [claim.verdict for claim in verdict.claims] == ["supported", "unsupported"]
    assert "the chart has no previous year" in verdict.claims[1].reason


def test_local_judge_supports_second_paper_example():
    verdict = judge_response(
        "Looking at the bar chart, Category A has the tallest bar, reaching approximately 75 on "
        "the y-axis.",
        question=QUESTION,
    )
    assert [claim.verdict for claim in verdict.claims] == ["supported"]


def test_local_judge_splits_sentence_into_claims_with_cells():
    verdict = judge_response(
        "First, read the bars. In 2018, exports were 120, and imports were 20.", YEARS
    )
    assert [(c.text, c.verdict, c.cells[0].value) for c in verdict.claims] == [
        ("In 2018, exports were 120", "supported", "120"),
        ("imports were 20.", "unsupported", "70"),
    ]


def test_local_judge_leaves_claim_with_unparsed_number_uncertain():
    (claim,) = judge_response("Exports rose from 2017 to 2019 by 7 per year.", YEARS).claims
    assert claim.verdict == "uncertain"


def test_local_judge_flags_value_of_other_label_within_tolerance():
    evidence = read_table("Country,Score\nEstonia,7.67\nZambia,6.91")
    assert not judge_response("Zambia has 7.67.", evidence).faithful
    assert judge_response("Zambia has 7.6.", evidence).faithful


def test_local_judge_returns_failure_for_response_over_limit():
    result = judge_response("a" * (MAX_RESPONSE_CHARACTERS + 1))
    assert isinstance(result, Failure)
    assert "100,000" in result.error


FRAGMENTS = [
    *["Exports", "Imports", "2017", "2018", "2019", "2030", "Category A", "Category Z", "Peru"],
    *["150", "70", "0", "3", "85.5%", "-4", "$1.2M", "1990s", "'19"],
    *["+", "-", "*", "/", "=", "(", ")", ",", ".", ":", "|", '"', "\n", "\n- ", "\n1. ", "**"],
    *["\\frac{", "}{", "}", "is", "than", "from", "to", "in", "and", "by", "there are"],
]
RECORD_FRAGMENTS = [
    "Ashby",
    "Brill",
    "wins",
    "rank",
    "8",
    "5",
    "March 9, 2020",
    "mid-April",
    "with",
]
words = st.one_of(
    st.sampled_from(FRAGMENTS), st.sampled_from(FRAGMENTS), st.sampled_from(sorted(PHRASE_TAGS))
)
responses = st.lists(words, min_size=3, max_size=30).map(" ".join) | st.text()


def judge_english_response(*arguments):
    """Judge generated text, and discard the example if it is identified as another language."""
    result = judge_response(*arguments)
    assume(not (isinstance(result, Failure) and "reads only English" in result.error))
    return result


@settings(max_examples=300)
@given(responses, st.sampled_from([BARS, YEARS]), st.just("") | responses)
def test_local_judge_returns_ordered_claims_that_recheck_reproduces(text, table, question):
    verdict = judge_english_response(text, table, question)
    end = 0
    for claim in verdict.claims:
        assert end <= claim.span[0] < claim.span[1]
        end = claim.span[1]
        assert claim.text == text[slice(*claim.span)]
    stored = ChartVerdict.model_validate_json(verdict.model_dump_json())
    rescored = tuple(recheck(claim, table, 0.01) for claim in stored.claims)
    assert rescored == judge_response(text, table, question, tolerance=0.01).claims


@settings(max_examples=150)
@given(st.lists(words | st.sampled_from(RECORD_FRAGMENTS), min_size=3, max_size=15).map(" ".join))
def test_local_judge_accepts_any_text_on_records_and_dates(text):
    for table in (
        "Club,Rank,Wins,Total\nAshby,1,8,20\nBrill,2,5,11\nTotal,-,13,31",
        "Date,Cases\n2020-03-01,8\n2020-03-09,5\n2020-04-20,-\n2020-05-01,11",
    ):
        assert isinstance(judge_english_response(text, read_table(table)), ChartVerdict)


@given(st.lists(st.lists(words | st.text(max_size=4), min_size=2, max_size=3), max_size=5))
def test_local_judge_accepts_any_table_that_read_table_accepts(rows):
    try:
        evidence = read_table("\n".join(",".join(row) for row in rows))
    except UserError:
        return
    text = "Exports rose in 2019 to 70, the highest. The sum of all bars is 3."
    assert isinstance(judge_response(text, evidence), ChartVerdict)


def count_function_calls(response):
    calls = 0

    def increment_count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(increment_count)
    try:
        judge_response(response, YEARS)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("unit", ["( ( ( ( ", "1 + 2 + ", "Exports rose a bit, ", "Sum = 9.\n"])
def test_local_judge_cost_is_linear_in_response_length(unit):
    assert count_function_calls(unit * 200) < 2.6 * count_function_calls(unit * 100)


def test_local_judge_handles_table_with_one_cell():
    evidence = Evidence(categories=["Peru"], series=[{"values": ["5"]}])
    assert not judge_response("The value for Peru is 9.", evidence).faithful


def test_local_judge_cost_is_at_most_quadratic_in_sentence_length():
    assert count_function_calls("7 " * 60) < 4.5 * count_function_calls("7 " * 30)


@pytest.mark.parametrize("factor", ["1,000", "2 million", "$5"])
def test_local_judge_parses_formatted_number_as_multiplier(factor):
    verdict = judge_response(f"Category A is closer to it than {factor} times Category B.")
    assert [check.kind for claim in verdict.claims for check in claim.checks] == ["ratio"]


def test_local_judge_leaves_foreign_response_that_quotes_english_unjudged():
    table = read_table("Country,Sales\nPeru,48\nChile,12")
    response = (
        'Die Grafik "The size of the market and the share of the top firms" zeigt, dass Peru '
        "mit 48 den hoechsten Wert hat, waehrend Chile mit 12 deutlich dahinter liegt. Damit ist "
        "der Umsatz in Peru viermal so hoch wie in Chile, und der Abstand zwischen den beiden "
        "Laendern ist sehr gross. Insgesamt ergibt sich also ein ziemlich eindeutiges Bild."
    )
    (result,) = LocalChartJudge(JudgeSettings()).judge([ChartCase(response, table)])
    assert "'de'" in result.error
