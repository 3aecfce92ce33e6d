import pytest

from faithful_core.errors import JudgeUnavailableError
from judges.charts import chart_judge
from judges.charts.correction import Corrector
from judges.settings import read_settings
from lmms_faithful import score
from lmms_faithful.experiments.align.revisions import build_preference_pairs, revise_drafts
from tests.support.mock_llm_server import ErrorReply

ROW = {
    "table": "Country,Sales\nPeru,48\nChile,12\n",
    "question": "What is the value for Peru?",
    "answer": "48",
}


def revise_responses(*responses, truncated_indices=(), writer=None, use_answers=True):
    rows = [{**ROW, "response": response, "finish_reason": "stop"} for response in responses]
    settings = read_settings(judge="local")
    samples = score(rows, task="chart_faithfulness", judge="local").samples
    corrector = Corrector(chart_judge(settings), settings, writer)
    return revise_drafts(samples, truncated_indices, corrector, use_answers=use_answers)


@pytest.mark.parametrize(
    ("response", "outcome", "target"),
    [
        ("Peru has 48. Answer: 48", "faithful as it was", "Peru has 48. Answer: 48"),
        ("Peru has 90. Answer: 90", "corrected", "Peru has 48. Answer: 48"),
        ("<think>Hm.</think>Peru has 90. Answer: 90", "corrected", "Peru has 48. Answer: 48"),
        ("Answer: 48", "dropped: no supported claim", None),
        ("", "dropped: no supported claim", None),
        ("Chile has 12. Answer: 12", "dropped: wrong answer", None),
        ("Chile has 90. Answer: 90", "dropped in correction: the answer is wrong", None),
        ("Iceland has 70. Answer: 48", "dropped in correction: no supported claim is left", None),
    ],
)
def test_revise_drafts_outcome_and_target(response, outcome, target):
    [revision] = revise_responses(response)
    assert (revision.outcome, revision.target and revision.target.text) == (outcome, target)


def test_revise_drafts_keeps_wrong_answer_without_use_answers():
    kept = revise_responses(
        "Chile has 12. Answer: 12", "Chile has 90. Answer: 90", use_answers=False
    )
    assert [revision.target.text for revision in kept] == ["Chile has 12. Answer: 12"] * 2


def test_preference_pairs_require_complete_corrected_draft():
    wrong = "Peru has 90. Answer: 90"
    revisions = revise_responses(wrong, "Peru has 48. Answer: 48", wrong, truncated_indices={0})
    [pair] = build_preference_pairs(revisions)
    assert revisions[0].outcome == "dropped: cut off at max_new_tokens"
    assert (pair.row_index, pair.chosen.unsupported, pair.rejected.unsupported) == (2, 0, 1)


def test_revise_drafts_verifies_llm_correction(server):
    server.script = lambda _: {"response": "Peru sells 48. Iceland sells 70. Answer: 48"}
    [revision] = revise_responses("Peru has 90. Answer: 90", writer="openai/writer")
    assert revision.target.text == "Peru sells 48. Answer: 48"


def test_revise_drafts_raises_on_corrector_outage(server):
    server.script = lambda _: ErrorReply(500)
    with pytest.raises(JudgeUnavailableError):
        revise_responses("Peru has 90. Answer: 90", writer="openai/writer")
