"""The presentation of chart faithfulness runs, which follows the paper's tables."""

from collections.abc import Iterator

from judges.charts.claims import ChartVerdict
from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS
from lmms_eval_tasks.charts.metrics import SUSPECT_TABLE_RATE, is_checked
from lmms_eval_tasks.charts.plots import plot_chart_run, plot_rates_by_model
from lmms_eval_tasks.charts.rows import get_evidence, has_suspect_table
from lmms_eval_tasks.charts.verdict import ChartSample, ChartSampleVerdict, contains_verified_claim
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.runs import RunRecord
from lmms_eval_tasks.view import AuditQuestion, View

_TYPE_COLUMNS = ("question_type", "type", "kind")  # of ChartQAPro, ChartQA and the generator

_CHOICE_BY_FAITHFUL = {True: "faithful", False: "unfaithful", None: None}

_FAITHFULNESS_QUESTION = AuditQuestion[ChartSampleVerdict](
    name="Responses",
    text="A response is unfaithful if it states anything that the chart contradicts or does not "
    "show. Its bare final answer does not count, and a quantity may be off by {tolerance:.0%}.",
    applies_to=lambda _: True,
    choices={"faithful": {"faithful": True}, "unfaithful": {"faithful": False}},
    get_judge_choice=lambda sample: _CHOICE_BY_FAITHFUL[sample.verdict.faithful],
)


def _get_question_type(row: Row) -> str:
    return next((str(row[column]) for column in _TYPE_COLUMNS if row.get(column)), "")


def _is_success(sample: ChartSample) -> bool | None:
    verdict = sample.verdict
    return verdict.faithful and verdict.correct is not False


def _add_derived_columns(sample: ChartSample) -> ChartSample:
    if not is_checked(sample) or sample.verdict.has_verified_claim is not None:
        return sample
    return sample.with_columns(has_verified_claim=contains_verified_claim(sample.verdict.claims))


def _find_warnings(record: RunRecord) -> Iterator[str]:
    if rate := record.metrics.get(SUSPECT_TABLE_RATE.name):
        yield (
            f"{round(rate.value * rate.n / 100):,} of {rate.n:,} rows have a table that may be "
            "corrupt. They count in qa_accuracy, and in no faithfulness metric."
        )


def _validate_claim_columns(sample: ChartSample) -> None:
    verdict = sample.verdict
    if sample["faithful"] is None:
        if verdict.claims or not has_suspect_table(sample):
            raise ValueError("`faithful` may be null only on a suspect table, with no claims")
    elif sample["faithful"] is not ChartVerdict(claims=verdict.claims).faithful:
        raise ValueError("`faithful` does not follow from its claims")
    if verdict.has_verified_claim and all(claim.verdict != "supported" for claim in verdict.claims):
        raise ValueError("`has_verified_claim` is true, and no claim is supported")
    if 0 in (verdict.faithful_at or ()) and not verdict.faithful:
        raise ValueError("`faithful_at` has the tolerance 0, and `faithful` is not true")


def _validate_sample(sample: ChartSample) -> None:
    """Check the stored columns strictly. `sample.verdict` would coerce "yes" to True."""
    if not is_judged(sample):
        return
    _validate_claim_columns(sample)
    correct, score = sample["correct"], sample["answer_score"]
    if sample["answer"] is None:
        if (correct, score) != (None, None):
            raise ValueError("`correct` and `answer_score` must be null where `answer` is null")
    elif not isinstance(correct, bool) or not 0 <= score <= 1 or (correct and not score):
        raise ValueError(f"no grading gives `correct` {correct!r} and `answer_score` {score!r}")


VIEW = View(
    benchmark=CHART_FAITHFULNESS,
    headline={
        "correct_and_verified": "correct and faithful, with a supported claim about the values",
        "correct_and_faithful": "responses with the right answer and no unsupported claim",
        "faithful_and_verified": "faithful captions with a supported claim about the values",
        "unfaithful_rate": "responses with an unsupported claim",
        "qa_accuracy": "final answers that are right",
        "faithfulness_gap": "right answers that come with an unsupported claim",
        "no_claims_rate": "responses that are faithful because they make no claim",
    },
    tables={
        "results": (
            "qa_accuracy",
            "faithfulness_rate",
            "strict_faithfulness_rate",
            "faithfulness_gap",
        ),
        "responses": (
            *("correct_and_verified", "correct_and_faithful", "hallucination_region_rate"),
            *("faithful_and_verified", "unfaithful_rate", "verified_rate", "no_claims_rate"),
        ),
        "claims": ("claims_per_response", "supported_rate", "unsupported_rate", "uncertain_rate"),
    },
    metric_titles={"qa_accuracy": "QA accuracy", "no_claims_rate": "No-claims rate"},
    verdict_fields={"extracted_answer": "Answer", "reason": "Reason"},
    verbatim_columns=("question", "answer", "response", "extracted_answer", "claims", "evidence"),
    sample_filters={"unfaithful": lambda sample: sample.verdict.faithful is False},
    get_row_type=_get_question_type,
    is_success=_is_success,
    get_evidence=get_evidence,
    get_claims=lambda sample: sample.verdict.claims if is_judged(sample) else (),
    audit_questions=(_FAITHFULNESS_QUESTION,),
    audited_metrics=(
        *("faithfulness_rate", "faithfulness_gap", "hallucination_region_rate"),
        *("correct_and_faithful", "unfaithful_rate"),
    ),
    validate_sample=_validate_sample,
    add_derived_columns=_add_derived_columns,
    find_warnings=_find_warnings,
    plot_run=plot_chart_run,
    plot_comparison=plot_rates_by_model,
)
