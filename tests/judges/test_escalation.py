import pytest

from faithful_core.errors import UserError
from judges.base import Failure
from judges.charts import chart_judge
from judges.charts.claims import ChartCase
from judges.charts.executor import recheck
from judges.charts.table import read_table
from judges.conflict.escalation import EscalatingConflictJudge
from judges.conflict.verdicts import ConflictCase, ConflictVerdict
from judges.settings import read_settings
from lmms_faithful.leaderboards.protocol import check_protocol
from lmms_faithful.scoring import dry_run, score
from tests.support.mock_llm_server import ErrorReply

MODEL = "openai/gpt-4o"
TABLE = "Country,Sales\nPeru,48\nChile,12\n"
CHART_CASE = ChartCase("Peru has 48. The bar of Chile is purple.", read_table(TABLE))


@pytest.fixture(autouse=True)
def escalation_variables(server, monkeypatch):
    monkeypatch.delenv("FAITHFUL_JUDGE")
    monkeypatch.setenv("FAITHFUL_ESCALATION_JUDGE", MODEL)


class ScriptedLocalJudge:
    """Accepts with the confidence in a case's question, or fails if there is none."""

    def judge(self, cases):
        return [
            ConflictVerdict("accepts", False, None, "Local.", confidence=float(case.question))
            if case.question
            else Failure("Not English.")
            for case in cases
        ]


def judge_conflict_cases(*cases):
    settings = read_settings(escalation_threshold=0.8)
    return EscalatingConflictJudge(ScriptedLocalJudge(), MODEL, settings).judge(cases)


def reject_every_claim(call):
    return {"verdicts": [{"reason": "No.", "verdict": "unsupported"}] * len(call.data["claims"])}


def test_conflict_judge_escalates_only_doubtful_and_unreadable_rows(server):
    verdicts = judge_conflict_cases(
        ConflictCase("0.8", "No cat.", "There is no cat.", conflict=True),
        ConflictCase("0.79", "No cat.", "There is no cat.", conflict=True),
        ConflictCase("", "Rojo.", "Rojo.", conflict=False),
    )
    assert [(item.decided_by, item.stance, item.correct, item.quality) for item in verdicts] == [
        ("local", "accepts", False, None),
        (MODEL, "rejects", True, None),
        (MODEL, "accepts", True, None),
    ]
    assert len(server.calls) == 3


def test_conflict_judge_does_not_fall_back_to_doubtful_verdict(server):
    server.script = lambda _: ErrorReply(400)
    [result] = judge_conflict_cases(ConflictCase("0.5", "No cat.", "Red.", conflict=True))
    assert isinstance(result, Failure)


def test_chart_judge_escalates_only_uncertain_claims(server):
    server.script = reject_every_claim
    [verdict] = chart_judge(read_settings()).judge([CHART_CASE])
    assert [(claim.verdict, claim.decided_by) for claim in verdict.claims] == [
        ("supported", "local"),
        ("unsupported", MODEL),
    ]
    [call] = server.calls
    assert (len(call.data["claims"]), call.data["response"]) == (1, CHART_CASE.response)
    rechecked = tuple(recheck(claim, CHART_CASE.evidence, 0.15) for claim in verdict.claims)
    assert rechecked == verdict.claims


def test_score_estimates_and_records_escalation(server, monkeypatch, tmp_path):
    server.script = reject_every_claim
    rows = [{"table": TABLE, "response": text} for text in (CHART_CASE.response, "Peru has 48.")]
    estimate = dry_run(rows, task="chart_faithfulness")
    assert (estimate.calls, len(server.calls)) == (1, 0)
    assert estimate.cost > 0

    run = score(rows, task="chart_faithfulness", output=tmp_path / "run")
    assert (run.record.usage.calls, run.record.judge_name) == (1, f"local + {MODEL}")
    assert [claim["decided_by"] for claim in run.samples[0]["claims"]] == ["local", MODEL]
    assert MODEL in run.record.format_resume_command(run.directory)
    check_protocol(run.record)

    monkeypatch.delenv("FAITHFUL_ESCALATION_JUDGE")
    with pytest.raises(UserError, match="FAITHFUL_ESCALATION_JUDGE"):
        score(run.directory, output=tmp_path / "again")
