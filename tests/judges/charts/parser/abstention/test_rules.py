import pytest

from judges.charts.claims import ChartCase
from judges.charts.executor import recheck
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.settings import JudgeSettings

CHART = read_table("Country,Sales\nPeru,48\nChile,12\nMali,30")


def judge_claim(response, tolerance=0.15):
    judge = LocalChartJudge(JudgeSettings(tolerance=tolerance))
    ((claim,),) = (result.claims for result in judge.judge([ChartCase(response, CHART)]))
    return claim


@pytest.mark.parametrize(
    ("response", "rule"),
    [
        ("Mali is the highest apart from the leader.", "exclusion"),
        ("Peru needs another 7.", "margin_before_number"),
        ("Mali is the highest of the last two countries.", "rank_in_subperiod"),
    ],
)
def test_abstention_names_its_rule_in_reason(response, rule):
    claim = judge_claim(response)
    assert claim.verdict == "uncertain"
    assert claim.reason.endswith(f" (abstained by rule: {rule})")


def test_uncertain_claim_without_abstention_names_no_rule():
    claim = judge_claim("Sales in Peru are driven by mining.")
    assert (claim.verdict, claim.reason) == ("uncertain", "fits no check against the table")


def test_recheck_keeps_abstention_rule_of_claim_with_checks():
    response = "Mali is the highest of the last two countries with 30."
    claim = judge_claim(response)
    assert claim.checks
    assert claim.reason.endswith(" (abstained by rule: rank_in_subperiod)")
    assert recheck(claim, CHART, 0) == judge_claim(response, tolerance=0)


def test_failing_check_beside_unread_label_is_withdrawn():
    table = read_table("Player,Yards,Avg,Attempts\nAnn,54,1.8,30\nBea,60,2.2,27")
    case = ChartCase("Ann averaged 1.8 yards.", table)
    ((claim,),) = (result.claims for result in LocalChartJudge(JudgeSettings()).judge([case]))
    assert claim.verdict == "uncertain"
    assert "(abstained by rule: incomplete_reading)" in claim.reason
