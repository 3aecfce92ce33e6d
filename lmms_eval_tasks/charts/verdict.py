"""The verdict of a chart sample: the grade of its answer and the verdicts of its claims."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import PlainSerializer

from judges.charts.answers.extraction import get_chart_labels
from judges.charts.answers.matching import grade_response
from judges.charts.claims import ChartVerdict, Claim
from judges.charts.evidence import Evidence
from lmms_eval_tasks.charts.evidence import SourcedEvidence, SuspectTable
from lmms_eval_tasks.charts.rows import get_matching_rules
from lmms_eval_tasks.data.row import Row, Sample

STANDARD_TOLERANCES = (0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3)


def _serialize_claim(claim: Claim) -> dict[str, Any]:
    """Serialize a claim. Its checks omit default values, except their `kind`."""
    return {
        **claim.model_dump(mode="json", exclude={"checks"}),
        "checks": [
            {"kind": check.kind, **check.model_dump(mode="json", exclude_defaults=True)}
            for check in claim.checks
        ],
    }


@dataclass(frozen=True)
class ChartSampleVerdict:
    """The verdict columns of a chart sample. The first three are None without a reference answer.

    Attributes:
        extracted_answer: The final answer that was found in the response.
        correct: Whether that answer matches the reference.
        answer_score: The answer's credit, from 0 to 1. An int is stored as an int.
        faithful: Whether no claim is unsupported. None if the table is suspect.
        reason: The reason of the first unsupported claim, or why `faithful` is None.
        claims: The claims in the order of the response.
        fixed_tolerance: The tolerance at which an LLM decided the claims, if it wrote no checks.
        has_verified_claim: Whether a supported claim depends on the chart's values. None if the
            table is suspect, and in a sample of version 0.2.0.
        faithful_at: Those of `STANDARD_TOLERANCES` at which the response is faithful. None with a
            `fixed_tolerance`, and wherever `has_verified_claim` is None.
    """

    extracted_answer: str | None
    correct: bool | None
    answer_score: int | float | None
    faithful: bool | None
    reason: str | None
    claims: tuple[Annotated[Claim, PlainSerializer(_serialize_claim)], ...]
    fixed_tolerance: float | None = None
    has_verified_claim: bool | None = None
    faithful_at: tuple[float, ...] | None = None

    @property
    def is_verified(self) -> bool:
        """Whether all claims are supported, and one of them depends on the chart's values.

        Version 0.2.0 did not require the latter, and its samples keep the rate that they reported.
        """
        are_all_supported = {claim.verdict for claim in self.claims} == {"supported"}
        return are_all_supported and self.has_verified_claim is not False


ChartSample = Sample[ChartSampleVerdict]


def build_unchecked_verdict(row: Row, evidence: Evidence | None) -> ChartSampleVerdict:
    """Grade the answer in the row's response, and leave its faithfulness unknown."""
    extracted_answer, correct, answer_score = (
        (None, None, None)
        if row["answer"] is None
        else grade_response(
            str(row["response"]),
            row["question"] or "",
            row["answer"],
            get_matching_rules(row),
            get_chart_labels(evidence) if evidence else (),
        )
    )
    return ChartSampleVerdict(
        extracted_answer, correct, answer_score, faithful=None, reason=SuspectTable.error, claims=()
    )


def build_sample_verdict(
    row: Row,
    sourced: SourcedEvidence,
    claims: Sequence[Claim],
    tolerance: float,
    *,
    is_tolerance_fixed: bool,
) -> ChartSampleVerdict:
    """Grade the answer in the row's response, and combine the grade with its judged claims.

    Args:
        row: A validated row with its `response`.
        sourced: The evidence that `claims` were judged against.
        claims: The claims of the response.
        tolerance: The tolerance at which `claims` were judged.
        is_tolerance_fixed: Whether an LLM decided all claims, so that they cannot be rechecked.
    """
    claims = tuple(map(sourced.withhold_unreliable_flag, claims))
    reasons = (claim.reason for claim in claims if claim.verdict == "unsupported")
    return replace(
        build_unchecked_verdict(row, sourced.evidence),
        faithful=ChartVerdict(claims=claims).faithful,
        reason=next(reasons, None),
        claims=claims,
        fixed_tolerance=tolerance if is_tolerance_fixed else None,
        has_verified_claim=contains_verified_claim(claims),
        faithful_at=(
            None if is_tolerance_fixed else find_faithful_tolerances(claims, sourced, tolerance)
        ),
    )


def contains_verified_claim(claims: Sequence[Claim]) -> bool:
    """Return whether a supported claim depends on the chart's values, unlike "1 + 1 = 2"."""
    return any(claim.verdict == "supported" and claim.depends_on_values for claim in claims)


def find_faithful_tolerances(
    claims: Sequence[Claim], sourced: SourcedEvidence, tolerance: float
) -> tuple[float, ...]:
    """Return the standard tolerances at which none of `claims`, judged at `tolerance`, is flagged.

    A claim that passes at one tolerance passes at every larger one, so few checks are run again.
    """
    flagged_claims = [claim for claim in claims if claim.verdict == "unsupported"]

    def is_faithful_at(other_tolerance: float) -> bool:
        if other_tolerance <= tolerance and flagged_claims:
            return False
        return not any(
            sourced.is_flagged_at(claim, other_tolerance)
            for claim in (claims if other_tolerance < tolerance else flagged_claims)
        )

    if is_faithful_at(0):  # the most common case
        return STANDARD_TOLERANCES
    return STANDARD_TOLERANCES[bisect_left(STANDARD_TOLERANCES, True, lo=1, key=is_faithful_at) :]
