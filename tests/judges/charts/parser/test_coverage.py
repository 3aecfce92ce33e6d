import pytest

from judges.charts.claims import ChartCase
from judges.charts.table import read_table
from tests.support.chart_agreement import judge_case

CHART = read_table("Country,Sales\nPeru,48\nChile,12\nMali,30")


@pytest.mark.parametrize(
    ("response", "word"),
    [
        ("Peru at 48 is the happiest.", "happiest"),
        ("Most buyers chose Peru at 48.", "Most"),
        ("Only Peru is the highest.", "Only"),
        ("Mali at 30 never won.", "never"),
    ],
)
def test_claim_with_unconsumed_word_is_uncertain(response, word):
    (claim,) = judge_case(ChartCase(response, CHART)).claims
    assert (claim.verdict, claim.reason) == ("uncertain", f'no check covers "{word}"')


def test_claim_with_unconsumed_word_and_false_value_is_unsupported():
    (claim,) = judge_case(ChartCase("Peru at 12 is the happiest.", CHART)).claims
    assert claim.verdict == "unsupported"


def test_cause_is_separate_uncertain_claim():
    claims = judge_case(ChartCase("Peru has 48 because of mining.", CHART)).claims
    assert [claim.verdict for claim in claims] == ["supported", "uncertain"]
