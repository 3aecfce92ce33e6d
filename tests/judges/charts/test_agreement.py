"""Regression floors on real captions and explanations. The parser was fitted to this data."""

from tests.support import chart_agreement

# Model-labelled against their tables: each has an error.
TRUE_POSITIVES = {
    *(f"multi_col_{number}" for number in (228, 1002, 1090, 1364, 1377, 20626, 40901, 60884)),
    *(f"multi_col_{number}" for number in (80066, 80192, 100786)),
    # A written calculation does not give its result.
    *("64930712000708", "multi_col_60227", "multi_col_80129", "multi_col_100988", "two_col_24279"),
}
FALSE_POSITIVES = {"87189810001894", "multi_col_80034"}


def test_local_judge_agrees_with_caption_labels(test_data):
    captions = chart_agreement.judge_captions(
        test_data, "test", chart_agreement.DEFAULT_TOLERANCE, per_sentence=False
    )
    metrics = chart_agreement.compute_caption_metrics(captions)
    assert metrics["decided_percent"] >= 60
    assert metrics["agreement_percent"] >= 90
    assert metrics["kendall_tau"] > 0.5


def test_local_judge_decides_most_claims_and_detects_injected_errors(test_data):
    metrics = chart_agreement.compute_explanation_metrics(
        chart_agreement.load_explanations(test_data, "test")
    )
    assert metrics["uncertain_percent"] <= 10
    assert metrics["injected_error_recall_percent"] >= 88


def test_local_judge_flags_known_errors_with_no_new_false_positives(test_data):
    cases = chart_agreement.load_explanations(test_data, "test")
    flagged = {
        name for name, case in cases.items() if not chart_agreement.judge_case(case).faithful
    }
    assert flagged >= TRUE_POSITIVES
    assert flagged - TRUE_POSITIVES <= FALSE_POSITIVES
