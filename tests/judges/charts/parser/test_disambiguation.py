import pytest

from judges.charts.checks import CellSelector, ValueCheck
from judges.charts.parser.candidates import Alternatives
from judges.charts.parser.disambiguation import resolve_candidates
from judges.charts.table import read_table
from judges.charts.verification.table_index import get_table_index

TABLE = get_table_index(read_table("Country,Sales\nPeru,48\nChile,12"))
EXACT, NEAR, WRONG, VERY_WRONG = (
    ValueCheck(cells=CellSelector(labels=("Peru",)), value=value)
    for value in ("48", "50", "90", "900")
)


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (Alternatives([NEAR, EXACT]), EXACT),
        (Alternatives([NEAR], [EXACT]), EXACT),
        (Alternatives([WRONG, NEAR]), NEAR),
        (Alternatives([WRONG, VERY_WRONG], [NEAR]), WRONG),
        (Alternatives([], [NEAR, WRONG]), None),
        (WRONG, WRONG),
        (None, None),
    ],
)
def test_resolve_candidates_prefers_exact_then_near_then_first_likely(candidate, expected):
    assert resolve_candidates([candidate], TABLE) == [expected]
