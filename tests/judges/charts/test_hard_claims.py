"""Model-written claims that earlier rules judged wrongly, one for each kind of error."""

from pathlib import Path

import pytest

from judges.charts.claims import ChartCase
from judges.charts.table import read_table
from tests.support.chart_agreement import judge_case, read_jsonl

ROWS = read_jsonl(Path(__file__).with_name("hard_claims.jsonl"))


@pytest.mark.parametrize("row", ROWS, ids=[row["kind"] for row in ROWS])
def test_local_judge_gives_hard_claim_its_labelled_verdict(row):
    evidence = read_table(row["table"], row.get("title", ""))
    verdicts = {claim.verdict for claim in judge_case(ChartCase(row["response"], evidence)).claims}
    worst = next(name for name in ("unsupported", "uncertain", "supported") if name in verdicts)
    assert worst in row["expected"]
