import pytest

from judges.charts.claims import ChartCase
from judges.charts.local import LocalChartJudge
from judges.charts.table import read_table
from judges.settings import JudgeSettings
from tests.support.chart_error_injection import run_error_injection


@pytest.mark.parametrize("tolerance", [0.15, 0.0])
def test_local_judge_separates_injected_errors_from_true_sentences(tolerance):
    counts, errors = run_error_injection(chart_count=80, seed=0, tolerance=tolerance)
    assert [error.sentence for error in errors] == []
    assert min(counts[True], counts[False]) > 500


@pytest.mark.parametrize(
    "sentence",
    [
        "The value for 45 is 97.",
        "The value for Students is 200.",
        "The value for Lima is 2019.",
        "The chart shows 2019 for Lima.",
        "The value for Lima (Men) is 97.",
        "The value for Limo is 97.",
        "The sum of Lima, Oslo and Paris is 161.",
        "The sum of Lima and Oslo and Oslo is 161.",
        "Lima is 97 and Oslo is 64. The difference is 161.",
        "The number of students above 66 is 22.",
    ],
)
def test_local_judge_flags_error_outside_generator_templates(sentence):
    table = read_table("City,Students\nLima,97\nOslo,64\nRome,22", "Students by city")
    case = ChartCase(sentence, table.model_copy(update={"chart_type": "bar"}))
    (verdict,) = LocalChartJudge(JudgeSettings()).judge([case])
    assert not verdict.faithful
