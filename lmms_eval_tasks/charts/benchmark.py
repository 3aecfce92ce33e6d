"""The chart faithfulness benchmark: its scorer, its reward and its declaration."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from faithful_core.errors import UserError
from judges.base import Failure, Usage
from judges.charts import chart_judge
from judges.charts.claims import ChartCase, ChartVerdict
from judges.charts.version import JUDGE_VERSION
from judges.settings import JudgeSettings
from lmms_eval_tasks.benchmark import Benchmark, Judgement, RewardResult
from lmms_eval_tasks.charts.dataset import (
    CHARTQA_DATA_VARIABLE,
    CHARTQAPRO_DATA_VARIABLE,
    SAMPLE_NAME,
)
from lmms_eval_tasks.charts.evidence import EvidenceFinder, SourcedEvidence, SuspectTable
from lmms_eval_tasks.charts.metrics import METRICS
from lmms_eval_tasks.charts.rows import (
    get_evidence,
    get_image_key,
    get_row_identity,
    validate_chart_rows,
)
from lmms_eval_tasks.charts.verdict import (
    ChartSample,
    ChartSampleVerdict,
    build_sample_verdict,
    build_unchecked_verdict,
)
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.metrics import is_judged


class ChartScorer:
    """The `Scorer` that finds each chart's evidence and checks responses against it."""

    def __init__(self, settings: JudgeSettings) -> None:
        self._settings = settings
        self._judge = chart_judge(settings)
        self._evidence_finder = EvidenceFinder(settings)

    @property
    def usage(self) -> Usage:
        """The total of the chart judge and the vision judge. The cost needs both prices."""
        usages = [dict(self._judge.usage), dict(self._evidence_finder.usage)]
        totals = {name: sum(usage[name] or 0 for usage in usages) for name in Usage.model_fields}
        is_priced = all(usage["cost"] is not None for usage in usages if usage["prompt_tokens"])
        return Usage(**{**totals, "cost": (totals["cost"] or None) if is_priced else None})

    def describe(self) -> dict[str, Any]:
        """Return the settings of both judges, and the numeric tolerance."""
        return {
            **self._judge.describe(),
            "tolerance": self._settings.tolerance,
            **self._evidence_finder.describe(),
        }

    def check(self, rows: Sequence[Row]) -> None:
        """Check the judge, and gather all evidence, which does not depend on the responses."""
        self._judge.check()
        self._evidence_finder.require_evidence(rows)

    def judge(self, rows: Sequence[Row]) -> list[Judgement[ChartSampleVerdict]]:
        """Judge the claims and the answer of each row's response."""
        rows_with_evidence = list(zip(rows, self._evidence_finder.find_evidence(rows), strict=True))
        cases = [
            ChartCase(row["response"], sourced.evidence, row["question"] or "")
            for row, sourced in rows_with_evidence
            if isinstance(sourced, SourcedEvidence)
        ]
        # The local judge is called lazily, so that the rechecks of each row find its table's index
        # and its checks' results still cached. An LLM gets all cases at once, for concurrency.
        batches = [cases] if self._settings.llm_judge else ([case] for case in cases)
        chart_verdicts = chain.from_iterable(map(self._judge.judge, batches))
        return [
            self._build_judgement(row, sourced, next(chart_verdicts))
            if isinstance(sourced, SourcedEvidence)
            else _build_judgement_without_evidence(row, sourced)
            for row, sourced in rows_with_evidence
        ]

    def _build_judgement(
        self, row: Row, sourced: SourcedEvidence, chart_verdict: ChartVerdict | Failure
    ) -> Judgement[ChartSampleVerdict]:
        if isinstance(chart_verdict, Failure):
            return Judgement(chart_verdict, sourced.columns)
        verdict = build_sample_verdict(
            row,
            sourced,
            chart_verdict.claims,
            self._settings.tolerance,
            is_tolerance_fixed=self._settings.chart_method == "llm",
        )
        return Judgement(verdict, sourced.columns)


def compute_faithfulness_reward(row: Row, verdict: ChartSampleVerdict) -> RewardResult:
    """Return 1 for a faithful response with a verified claim and no wrong answer, else -1.

    The verified claim is required because a response that states nothing about the chart's values
    is trivially faithful. On a suspect table, a response without a wrong answer gets 0.
    """
    if verdict.correct is False:
        return RewardResult(-1)
    if verdict.faithful is None:
        return RewardResult(0)
    return RewardResult(1 if verdict.faithful and verdict.has_verified_claim else -1)


def _build_judgement_without_evidence(row: Row, failure: Failure) -> Judgement[ChartSampleVerdict]:
    if isinstance(failure, SuspectTable):
        return Judgement(build_unchecked_verdict(row, get_evidence(row)), failure.columns)
    return Judgement(failure)


def _rejudge_at_tolerance(sample: ChartSample, tolerance: float) -> Judgement[ChartSampleVerdict]:
    if not is_judged(sample):
        return Judgement(Failure(sample["error"]))
    if sample.verdict.faithful is None:
        return Judgement(sample.verdict, SuspectTable.columns)
    fixed_tolerance = sample.verdict.fixed_tolerance
    if fixed_tolerance not in (None, tolerance):
        raise UserError(
            f"A language model decided every claim of this run at a tolerance of "
            f"{fixed_tolerance}, so there are no checks to run at {tolerance}. Name the judge as "
            "well, with --judge."
        )
    sourced = SourcedEvidence.from_sample(sample)
    claims = [sourced.recheck_claim(claim, tolerance) for claim in sample.verdict.claims]
    verdict = build_sample_verdict(
        sample, sourced, claims, tolerance, is_tolerance_fixed=fixed_tolerance is not None
    )
    return Judgement(verdict, {"evidence_source": sourced.source})


def describe_rejudgement(judge_settings: Mapping[str, Any], tolerance: float) -> dict[str, Any]:
    """Return the `judge_settings` of a run after its stored checks are run at `tolerance`.

    `rules` remains the version that wrote the checks. If this version differs, it is recorded as
    `recheck_rules`, because neither version alone would give the run's verdicts.
    """
    settings = {**judge_settings, "tolerance": tolerance}
    if settings.get("rules") != JUDGE_VERSION:
        return settings | {"recheck_rules": JUDGE_VERSION}
    return {name: value for name, value in settings.items() if name != "recheck_rules"}


def _describe_outcome(sample: ChartSample) -> str:
    verdict = sample.verdict
    grade = {True: "correct, ", False: "wrong, ", None: ""}[verdict.correct]
    if verdict.faithful is None:
        return f"{grade}suspect table"
    if not verdict.claims:
        return f"{grade}no claims"
    return f"{grade}faithful" if verdict.faithful else f"{grade}unfaithful"


CHART_FAITHFULNESS = Benchmark(
    name="chart_faithfulness",
    verdict_type=ChartSampleVerdict,
    metrics=METRICS,
    validate_rows=validate_chart_rows,
    get_row_identity=get_row_identity,
    get_image_key=get_image_key,
    describe_outcome=_describe_outcome,
    create_scorer=ChartScorer,
    describe_rejudgement=describe_rejudgement,
    rejudge_at_tolerance=_rejudge_at_tolerance,
    rewards={"chart_faithfulness": compute_faithfulness_reward},
    default_task=SAMPLE_NAME,
    marker_columns=("table", "evidence", "chart_hash"),
    data_variables={
        CHARTQA_DATA_VARIABLE: "chartqa_faithfulness",
        CHARTQAPRO_DATA_VARIABLE: "chartqapro_faithfulness",
    },
)
