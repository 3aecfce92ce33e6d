import pytest

from judges.charts.local import LocalChartJudge
from judges.settings import JudgeSettings
from tests.judges.charts.labelled_phrasings import load_phrasings

MARKERS_WORST_FIRST = {"unsupported": "-", "uncertain": "?", "supported": "+"}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        pytest.param(case, marker, id=f"{table_name}: {case.response}")
        for table_name, case, marker in load_phrasings()
    ],
)
def test_local_judge_gives_phrasing_its_labelled_verdict(case, expected):
    (result,) = LocalChartJudge(JudgeSettings()).judge([case])
    verdicts = {claim.verdict for claim in result.claims}
    worst = next((marker for name, marker in MARKERS_WORST_FIRST.items() if name in verdicts), "0")
    allowed = "+?0" if expected == "~" else expected
    assert worst in allowed, [(claim.text, claim.reason) for claim in result.claims]
