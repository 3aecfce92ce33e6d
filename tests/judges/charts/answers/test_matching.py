import importlib.util
import json
from importlib.metadata import distribution

import pytest
from hypothesis import given
from hypothesis import strategies as st

from judges.charts.answers.matching import MatchingRules, grade_response

CHARTQAPRO_RULES = MatchingRules(partial=True, years=[False])


def load_stock_task(task):
    """Load a stock task's scoring module without importing lmms-eval, which is slow."""
    path = distribution("lmms-eval").locate_file(f"lmms_eval/tasks/{task}/utils.py")
    spec = importlib.util.spec_from_file_location(task, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("response", "reference", "correct"),
    [
        ("104.9", "100", True),
        ("105.1", "100", False),
        ("-45", "45", False),
        ("45%", "45", True),
        ("45%", "0.45", True),
        ("0.45", "45", False),
        ("$1,200", "1200", True),
        ("1.2M", "1200000", True),
        ("2.28 billion Canadian dollars", "2.28", True),
        ("1.2 million", "1.2 billion", False),
        ("12 kg", "12 lb", False),
        ("Three", "3", True),
        ("0.0", "0", True),
        ("0.01", "0", False),
        ("2.42:1", "2.4167", True),
        ("2018", "2019", False),
        ("2019", "2019*", True),
        ("2018/19", "2019/20", False),
        ("64", "65+", False),
        ("18 - 24", "18-24", True),
        ("1 2", "12", False),
        ("the U.S.", "US", True),
        ("True", "Yes", True),
        ("Yes, often", "Yes, often", True),
        ("No religion", "No", False),
        ("Peru and Chile", "[Peru, Chile]", True),
        ("Chile, Peru", "[Peru, Chile]", False),
        ("Peru", "[Peru, Chile]", False),
        ("Peru, Chile", "Peru", False),
        ("Trinidad and Tobago, Peru", "[Trinidad and Tobago, Peru]", True),
        ("Peru: 1,200, Chile: 300", "[1200, 300]", True),
        ("100 and 200", "[100,200]", True),
        ("2003, 2010", "[2003,2009]", False),
    ],
)
def test_grade_response_applies_chartqa_rules(response, reference, correct):
    assert grade_response(response, "", reference).correct is correct


@pytest.mark.parametrize(
    "response",
    [
        "Peru has 45 and Chile has 12.\nAnswer: 12",
        "Peru has 45. Therefore, the value is 12.",
        "The values are 45, 12 and 30.",
        "The values are 12, 30 and 45.",
        "Peru is 45, Chile is 12, Mali is 30",
        "Answer: 45 or 12",
        "Answer: 45, 12, 30",
        "It is either 12 or 45.",
        "The value is not 45.",
        "Answer: 45-90",
        "<think>It is 45.</think>I cannot tell.",
        "Answer: 45 - 33 = 12",
    ],
)
def test_grade_response_ignores_reference_number_outside_answer(response):
    assert grade_response(response, "What is the value for Peru?", "45").score == 0


@pytest.mark.parametrize(
    "response", ["Peru or Chile has the most.", "Peru and Chile have the most.", "It is not Peru."]
)
def test_grade_response_rejects_reference_label_among_alternatives(response):
    assert not grade_response(
        response, "Which has the most?", "Peru", labels=["Peru", "Chile"]
    ).correct


def test_grade_response_applies_tolerance_to_quantity_resembling_year():
    assert grade_response("2010", "How many stores were there?", "2005").correct
    assert not grade_response("2010", "In which year was the number highest?", "2005").correct


def test_grade_response_gives_partial_credit_under_chartqapro_rules():
    assert grade_response("Unted States", "", "United States", CHARTQAPRO_RULES)[1:] == (
        True,
        pytest.approx(12 / 13),
    )
    assert grade_response("[Peru, Mali]", "", "['Peru', 'Chile']", CHARTQAPRO_RULES)[1:] == (
        False,
        0.5,
    )


@pytest.mark.parametrize(
    ("response", "correct"),
    [("Unanswerable", True), ("Answer: It cannot be determined.", True), ("Answer: 45", False)],
)
def test_grade_response_matches_unanswerable_reference(response, correct):
    assert (
        grade_response(response, "What was it in 1990?", "Unanswerable", CHARTQAPRO_RULES).correct
        is correct
    )


def test_grade_response_equals_stock_chartqa_except_for_years(test_data):
    relaxed = load_stock_task("chartqa").relaxed_correctness
    lines = (test_data / "chartqa/questions.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    answers = {row["answer"] for row in rows}
    differing = {
        (predicted, row["answer"])
        for row in rows
        for predicted in answers
        if grade_response(predicted, row["question"], row["answer"]).correct
        != relaxed(predicted, row["answer"])
    }
    assert differing
    assert {pair for pair in differing if not 1900 < float(pair[1]) < 2100} == set()


BARE_ANSWERS = st.sampled_from(
    [
        *["45", "46", "45%", "50", "0", "-3", "0.45", "2018", "2019", "A", "b", "True", "false"],
        *["Peru", "Perv", "United States", "Male", "Female", "Unanswerable"],
        *["['Peru', 'Chile']", "['Peru', 'Mali']", "[45, 50]", "[46, 60, 3]"],
    ]
)


@pytest.fixture(scope="module")
def stock_pro():
    return load_stock_task("chartqapro").chartqapro_process_results


@given(
    st.lists(
        st.tuples(BARE_ANSWERS, BARE_ANSWERS, st.booleans(), st.booleans()),
        min_size=20,
        max_size=20,
    )
)
def test_grade_response_equals_stock_chartqapro(stock_pro, trials):
    for predicted, reference, year, choice in trials:
        kind = "Multi Choice" if choice else "Factoid"
        doc = {"Answer": [reference], "Year": ["YES" if year else "NO"], "Question Type": kind}
        score = grade_response(
            predicted, "", reference, MatchingRules(exact=choice, partial=True, years=[year])
        ).score
        assert score == pytest.approx(stock_pro(doc, [predicted])["relaxed_overall"]), (
            predicted,
            reference,
        )


@given(st.text(), st.text(min_size=1), st.booleans())
def test_grade_response_score_is_in_unit_interval(response, reference, partial):
    assert 0 <= grade_response(response, "", reference, MatchingRules(partial=partial)).score <= 1


@pytest.mark.parametrize(
    ("answer", "reference", "expected"),
    [("0,89", "0.89", True), ("1.200,5", "1200.5", True), ("1,200", "1.2", False)],
)
def test_grade_response_reads_unambiguous_decimal_comma(answer, reference, expected):
    assert grade_response(f"Answer: {answer}", "", reference).correct is expected
