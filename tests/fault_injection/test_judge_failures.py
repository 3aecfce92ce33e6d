from tests.fault_injection.judge_failures import run_campaign


def test_score_with_flaky_judge_gives_expected_verdict_or_counts_row_as_unjudged(tmp_path):
    result = run_campaign(80, tmp_path)
    assert result.failed_call_count > result.call_count / 4
    assert 0 < result.unjudged_row_count <= 4
