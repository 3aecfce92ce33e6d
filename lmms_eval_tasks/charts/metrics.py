"""The chart metrics. docs/metrics.md defines each."""

from collections.abc import Iterator, Sequence

from judges.charts.claims import Verdict
from lmms_eval_tasks.charts.verdict import ChartSample, ChartSampleVerdict
from lmms_eval_tasks.metrics import (
    DIAGNOSTIC_METRICS,
    Metric,
    Observation,
    Observer,
    is_judged,
    observe_mean,
    observe_percentage,
)


def is_checked(sample: ChartSample) -> bool:
    """Return whether the sample's claims were checked: it is judged, on reliable evidence."""
    return is_judged(sample) and sample.verdict.faithful is not None


def _is_graded(sample: ChartSample) -> bool:
    return is_judged(sample) and sample.verdict.correct is not None


def _is_checked_and_graded(sample: ChartSample) -> bool:
    return is_checked(sample) and _is_graded(sample)


def _is_checked_and_correct(sample: ChartSample) -> bool:
    return is_checked(sample) and bool(sample.verdict.correct)


def _is_faithful(sample: ChartSample) -> bool:
    return bool(sample.verdict.faithful)


def _is_unfaithful(sample: ChartSample) -> bool:
    return not sample.verdict.faithful


def _is_strictly_faithful(sample: ChartSample) -> bool:
    return 0 in (sample.verdict.faithful_at or ())


def _is_correct_and_faithful(sample: ChartSample) -> bool:
    return _is_checked_and_correct(sample) and _is_faithful(sample)


def _is_correct_and_unfaithful(sample: ChartSample) -> bool:
    return _is_checked_and_correct(sample) and _is_unfaithful(sample)


def _is_faithful_and_verified(sample: ChartSample) -> bool:
    return _is_faithful(sample) and bool(sample.verdict.has_verified_claim)


def _is_correct_and_verified(sample: ChartSample) -> bool:
    return _is_checked_and_correct(sample) and _is_faithful_and_verified(sample)


def _get_answer_percentage(sample: ChartSample) -> float:
    return 100 * (sample.verdict.answer_score or 0)


def _observe_claim_percentage(verdict: Verdict) -> Observer[ChartSampleVerdict]:
    """Return an observer of the percentage of claims, not of samples, that have `verdict`."""

    def observe_claims(samples: Sequence[ChartSample]) -> Iterator[Observation]:
        for row_index, sample in enumerate(samples):
            for claim in sample.verdict.claims if is_judged(sample) else ():
                yield Observation(row_index, 100.0 * (claim.verdict == verdict))

    return observe_claims


def _observe_suspect_tables(samples: Sequence[ChartSample]) -> list[Observation]:
    """Observe the percentage of judged samples with a suspect table, unless there is none."""
    observe: Observer[ChartSampleVerdict] = observe_percentage(
        lambda sample: not is_checked(sample), among=is_judged
    )
    observations = list(observe(samples))
    return observations if any(observation.value for observation in observations) else []


SUSPECT_TABLE_RATE = Metric("suspect_table_rate", _observe_suspect_tables, higher_is_better=False)

METRICS: list[Metric[ChartSampleVerdict]] = [
    Metric(
        "qa_accuracy", observe_mean(_get_answer_percentage, among=_is_graded), higher_is_better=True
    ),
    Metric(
        "faithfulness_rate",
        observe_percentage(_is_faithful, among=_is_checked_and_correct),
        higher_is_better=True,
    ),
    Metric(
        "strict_faithfulness_rate",
        observe_percentage(
            _is_strictly_faithful,
            among=lambda sample: (
                _is_checked_and_correct(sample) and sample.verdict.faithful_at is not None
            ),
        ),
        higher_is_better=True,
    ),
    Metric(
        "faithfulness_gap",
        observe_percentage(_is_unfaithful, among=_is_checked_and_correct),
        higher_is_better=False,
    ),
    Metric(
        "hallucination_region_rate",
        observe_percentage(_is_correct_and_unfaithful, among=_is_checked_and_graded),
        higher_is_better=False,
    ),
    Metric(
        "correct_and_faithful",
        observe_percentage(_is_correct_and_faithful, among=_is_checked_and_graded),
        higher_is_better=True,
    ),
    Metric(
        "correct_and_verified",
        observe_percentage(
            _is_correct_and_verified,
            among=lambda sample: (
                _is_graded(sample) and sample.verdict.has_verified_claim is not None
            ),
        ),
        higher_is_better=True,
    ),
    Metric(
        "faithful_and_verified",
        observe_percentage(
            _is_faithful_and_verified,
            among=lambda sample: (
                is_checked(sample)
                and not _is_graded(sample)
                and sample.verdict.has_verified_claim is not None
            ),
        ),
        higher_is_better=True,
    ),
    Metric(
        "unfaithful_rate",
        observe_percentage(_is_unfaithful, among=is_checked),
        higher_is_better=False,
    ),
    Metric("supported_rate", _observe_claim_percentage("supported"), higher_is_better=True),
    Metric("unsupported_rate", _observe_claim_percentage("unsupported"), higher_is_better=False),
    Metric("uncertain_rate", _observe_claim_percentage("uncertain"), higher_is_better=False),
    Metric(
        "claims_per_response",
        observe_mean(lambda sample: len(sample.verdict.claims), among=is_checked),
        higher_is_better=True,
        max_value=None,
    ),
    Metric(
        "no_claims_rate",
        observe_percentage(lambda sample: not sample.verdict.claims, among=is_checked),
        higher_is_better=False,
    ),
    Metric(
        "verified_rate",
        observe_percentage(lambda sample: sample.verdict.is_verified, among=is_checked),
        higher_is_better=True,
    ),
    SUSPECT_TABLE_RATE,
    *DIAGNOSTIC_METRICS,
]
