from random import Random

import pytest

from judges.base import Failure
from judges.charts.claims import ChartCase
from judges.charts.correction import Corrector, Draft, Uncorrectable
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.settings import read_settings
from lmms_eval_tasks.charts.generator.questions import generate_questions
from lmms_eval_tasks.charts.generator.tables import generate_charts
from tests.support.mock_llm_server import TextReply

CHART = read_table("Country,Sales\nPeru,48\nChile,12\nMali,30\n")


def correct_response(response, question="", reference=None, chart=CHART, writer=None):
    judge, case = LocalChartJudge(read_settings()), ChartCase(response, chart, question)
    draft = Draft(case, judge.judge([case])[0], reference)
    [result] = Corrector(judge, read_settings(), writer).correct([draft])
    if isinstance(result, Failure):
        return result
    assert judge.judge([result.case]) == [result.verdict]
    assert result.verdict.faithful
    return result.case.response


@pytest.mark.parametrize(
    ("response", "corrected"),
    [
        ("Peru has 48.", "Peru has 48."),
        ("Chile has 12, while **Peru** has 90!", "Chile has 12, while **Peru** has 48!"),
        ("Peru has 90.\nAnswer: 90", "Peru has 48.\nAnswer: 48"),
        ("Mali is the highest.\nAnswer: Mali", "Peru is the highest.\nAnswer: Peru"),
        ("Peru is lower than Chile.", "Peru is higher than Chile."),
        (
            "Peru has 90. Chile has 12. The difference is 90 - 12 = 78.\nAnswer: 78",
            "Peru has 48. Chile has 12. The difference is 48 - 12 = 36.\nAnswer: 36",
        ),
        ("Peru has 48. Iceland has 70. Chile has 12.", "Peru has 48. Chile has 12."),
        ("- Peru: 48\n- Iceland: 70\n- Chile: 12", "- Peru: 48\n- Chile: 12"),
        (
            "Peru has a value of 48, which is a 25% increase from the previous year.",
            "Peru has a value of 48.",
        ),
    ],
)
def test_corrector_edits_only_unsupported_claims(response, corrected):
    assert correct_response(response) == corrected


def test_corrector_rejects_result_without_supported_claim():
    assert correct_response("Iceland has 70.\nAnswer: 70") == Uncorrectable(
        "no supported claim is left"
    )


def test_corrector_needs_reference_to_change_yes_or_no_answer():
    response, question = "Peru is lower than Chile.\nAnswer: No", "Is Peru above Chile?"
    assert isinstance(correct_response(response, question), Failure)
    assert correct_response(response, question, "Yes") == "Peru is higher than Chile.\nAnswer: Yes"


def test_corrector_rejects_result_with_wrong_answer():
    result = correct_response("Chile has 90.\nAnswer: 90", "What is the value for Peru?", "48")
    assert result == Uncorrectable("the answer is wrong")


def test_corrector_fixes_injected_errors_without_shortening_responses():
    before = after = restored_count = total = 0
    for number, chart in enumerate(generate_charts("train", 60, seed=0)):
        for example in generate_questions(chart, Random(number), 2):
            total += 1
            text = correct_response(
                example.unfaithful_explanation, example.question, example.answer, chart
            )
            if not isinstance(text, Failure):
                restored_count += text == example.explanation
                before, after = before + len(example.unfaithful_explanation), after + len(text)
    assert restored_count > 0.8 * total
    assert after == pytest.approx(before, rel=0.03)


def test_corrector_verifies_and_fixes_writer_output(server):
    server.script = lambda call: {"response": "Peru sells 48 and Chile sells 70."}
    corrected = correct_response("Peru sells 90 and Chile sells 70.", writer="openai/writer")
    assert corrected == "Peru sells 48 and Chile sells 12."
    assert len(server.calls[0].data["unsupported"]) == 2


@pytest.mark.parametrize(
    "reply", [TextReply("I cannot."), {"response": "I cannot help with that."}]
)
def test_corrector_fails_if_writer_declines(server, reply):
    server.script = lambda call: reply
    assert isinstance(correct_response("Peru sells 90.", writer="openai/writer"), Failure)


def test_corrector_handles_response_truncated_after_equals_sign():
    response = "Peru has 90.\nAnswer: Peru - Chile ="
    assert correct_response(response) == "Peru has 48.\nAnswer: Peru - Chile ="
