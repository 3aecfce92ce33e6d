import pytest

from judges.charts.claims import ChartCase
from judges.charts.table import read_table
from tests.support.chart_agreement import judge_case

CHART = read_table("Country,Sales\nPeru,48\nChile,12\nMali,30", "Sales by country")


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("Peru has 48.", True),
        ("Peru is the highest.", True),
        ("Peru is above 40.", True),
        ("Peru is higher than Mali.", True),
        ("48 + 12 = 60", True),
        ("1 + 1 = 2", False),
        ("The chart shows sales by country.", False),
        ("There are 3 bars.", False),
        ("All values are above 0.", False),
        ("Peru is below 1,000,000.", False),
        ("The largest bar is higher than the smallest bar.", False),
    ],
)
def test_supported_claim_tells_whether_it_depends_on_values(response, expected):
    (claim,) = judge_case(ChartCase(response, CHART)).claims
    assert (claim.verdict, claim.depends_on_values) == ("supported", expected)


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("Peru has 48.", "says 48, the table has 48 for Peru"),
        ("Peru has 50.", "says 50, the table has 48 for Peru (within the 15% tolerance)"),
    ],
)
def test_reason_names_tolerance_only_for_near_value(response, reason):
    (claim,) = judge_case(ChartCase(response, CHART)).claims
    assert claim.reason == reason
