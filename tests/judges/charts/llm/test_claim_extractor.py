import pytest

from faithful_core.errors import JudgeUnavailableError, UserError
from judges.base import Failure
from judges.charts import chart_judge
from judges.charts.claims import ChartCase
from judges.charts.table import read_table
from judges.charts.version import JUDGE_VERSION
from judges.settings import read_settings
from tests.support.mock_llm_server import ErrorReply, TextReply

CHART = read_table("Country,Sales\nPeru,48.2\nChile,12.7\n")
CASE = ChartCase("Peru sells 60. Its bar is red.", CHART, "Who sells most?")


def make_claim(quote, *checks):
    return {"quote": quote, "text": quote, "checks": list(checks)}


def run_judge(server, claims, verdicts=None, cases=(CASE,), **settings):
    server.script = lambda call: verdicts if "claims" in call.data else {"claims": claims}
    return chart_judge(read_settings(**settings)).judge(cases)


def make_rulings(*verdicts):
    return {"verdicts": [{"reason": "Ruled.", "verdict": verdict} for verdict in verdicts]}


def test_llm_judge_sends_one_request_if_every_claim_has_checks(server):
    [verdict] = run_judge(server, [make_claim("Peru sells 60", "at('Peru') == '60'")])
    [decided] = verdict.claims
    assert (decided.verdict, decided.span) == ("unsupported", (0, 13))
    assert "48.2" in decided.reason
    assert len(server.calls) == 1
    assert "48.2" not in str(server.calls[0].body)


@pytest.mark.parametrize("checks", [[], ["colour(Peru) is red"], ["has('Peru')", "at("]])
def test_llm_judge_batches_unchecked_claims_in_second_request(server, checks):
    claims = [
        make_claim("Peru", *checks),
        make_claim("sells", "at('Peru') == '48'"),
        make_claim("60", *checks),
    ]
    [verdict] = run_judge(server, claims, make_rulings("Uncertain", "unsupported"))
    assert [item.verdict for item in verdict.claims] == ["uncertain", "supported", "unsupported"]
    assert [call.data.get("claims") for call in server.calls] == [None, ["Peru", "60"]]
    assert verdict.claims[2].span == (11, 13)


def test_llm_method_lets_model_decide_every_claim(server):
    claims = [make_claim("Peru sells 60", "at('Peru') == '60'")]
    [verdict] = run_judge(
        server, claims, make_rulings("supported"), chart_method="llm", tolerance=0.3
    )
    assert verdict.faithful
    assert not verdict.claims[0].checks
    assert server.calls[1].data["tolerance"] == "30%"


def test_llm_method_rejects_local_judge():
    with pytest.raises(UserError, match="FAITHFUL_JUDGE"):
        chart_judge(read_settings(chart_method="llm"))


@pytest.mark.parametrize(
    "reply",
    [
        make_rulings(),
        make_rulings("supported", "supported"),
        make_rulings("probably"),
        TextReply('{"verdicts": [{"reason": "It', "length"),
        TextReply("The claim is supported."),
        ErrorReply(500),
    ],
)
def test_llm_judge_fails_on_invalid_ruling_and_does_not_cache_it(server, reply):
    assert isinstance(run_judge(server, [make_claim("red")], reply)[0], Failure)
    assert not run_judge(server, [make_claim("red")], make_rulings("unsupported"))[0].faithful


def test_llm_judge_fails_only_row_with_truncated_claims(server):
    def script(call):
        if call.data["response"] == CASE.response:
            return TextReply('{"claims": [{"quote": "Peru')
        return {"claims": [make_claim("Chile", "at('Chile') == '99'")]}

    server.script = script
    cases = [CASE, ChartCase(" ", CHART), ChartCase("Chile sells 99.", CHART)]
    failed, empty, judged = chart_judge(read_settings()).judge(cases)
    assert isinstance(failed, Failure)
    assert empty.claims == ()
    assert not judged.faithful


def test_llm_judge_reuses_reply_for_duplicate_case_and_other_tolerance(server):
    claims = [make_claim("Peru sells 60", "at('Peru') == '60'")]
    assert not any(item.faithful for item in run_judge(server, claims, cases=[CASE, CASE]))
    assert run_judge(server, claims, tolerance=0.3)[0].faithful
    assert len(server.calls) == 1


def test_llm_judge_check_raises_on_invalid_reply(server):
    server.script = lambda call: TextReply("Hello!")
    with pytest.raises(JudgeUnavailableError):
        chart_judge(read_settings()).check()


@pytest.mark.parametrize(("method", "expected"), [("checks", JUDGE_VERSION), ("llm", None)])
def test_llm_judge_records_executor_version_if_it_runs_checks(server, method, expected):
    assert chart_judge(read_settings(chart_method=method)).describe().get("rules") == expected


@pytest.mark.parametrize(
    ("check", "is_executed"),
    [
        ("at('Cuba') == '60'", True),
        ("at('chile') > at('Peru')", True),
        ("at('Laos') == '60'", False),
        ("at('Peru') > at('Laos')", False),
        ("sum(at('Peru'),at('Laos')) == '60'", False),
        ("trend(at('2015..2019'),'up')", False),
        ("rank('Laos','highest',1)", False),
    ],
)
def test_check_with_label_from_neither_chart_nor_response_is_discarded(server, check, is_executed):
    case = ChartCase("Cuba sells 60.", CHART)
    [verdict] = run_judge(server, [make_claim("Cuba", check)], make_rulings("uncertain"), [case])
    assert bool(verdict.claims[0].checks) == is_executed
    assert len(server.calls) == (1 if is_executed else 2)
