"""Correct a model's judged drafts, and derive the targets of SFT-2 and the pairs of DPO."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Self

from pydantic import BaseModel

from faithful_core.errors import JudgeUnavailableError, exceeds_failure_budget
from judges.base import Failure
from judges.charts.claims import ChartCase, ChartVerdict
from judges.charts.correction import Corrector, Draft, Uncorrectable
from lmms_eval_tasks.charts.rows import read_evidence
from lmms_eval_tasks.charts.verdict import ChartSample
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.scoring import get_response_text
from lmms_faithful.experiments.align.data import select_question_columns

# Outcomes are stored in `corrections/`.
CORRECTED = "corrected"
_ALREADY_FAITHFUL = "faithful as it was"


class JudgedResponse(BaseModel, frozen=True):
    """A response with the number of its claims: in total, supported and unsupported."""

    text: str
    claims: int
    supported: int
    unsupported: int

    @classmethod
    def from_draft(cls, draft: Draft) -> Self:
        """Count the claims of `draft`."""
        verdict_counts = Counter(claim.verdict for claim in draft.verdict.claims)
        return cls(
            text=draft.case.response,
            claims=verdict_counts.total(),
            supported=verdict_counts["supported"],
            unsupported=verdict_counts["unsupported"],
        )

    @property
    def word_count(self) -> int:
        """The number of whitespace-separated words."""
        return len(self.text.split())


class Revision(BaseModel, frozen=True):
    """The result for one draft. Without a `target`, `outcome` says why the draft was dropped."""

    outcome: str
    original: JudgedResponse | None = None
    target: JudgedResponse | None = None


class PreferencePair(BaseModel, frozen=True):
    """A corrected draft and its original."""

    row_index: int
    chosen: JudgedResponse
    rejected: JudgedResponse

    @property
    def length_ratio(self) -> float:
        """The word count of the longer response over that of the shorter."""
        shorter, longer = sorted((self.chosen.word_count, self.rejected.word_count))
        return longer / shorter


def revise_drafts(
    samples: Sequence[ChartSample],
    truncated_indices: Collection[int],
    corrector: Corrector,
    *,
    use_answers: bool,
) -> list[Revision]:
    """Return a revision of each sample. A target has a supported and no unsupported claim."""
    revisions: dict[int, Revision] = {}
    unfaithful_drafts: dict[int, Draft] = {}
    for index, sample in enumerate(samples):
        if not is_judged(sample):
            revisions[index] = Revision(outcome="dropped: no verdict")
            continue
        draft = _create_draft(sample, use_answers)
        original = JudgedResponse.from_draft(draft)
        if reason := _find_drop_reason(sample, original, index in truncated_indices, use_answers):
            revisions[index] = Revision(outcome=f"dropped: {reason}", original=original)
        elif original.unsupported:
            unfaithful_drafts[index] = draft
        else:
            revisions[index] = Revision(
                outcome=_ALREADY_FAITHFUL, original=original, target=original
            )

    corrections = corrector.correct(list(unfaithful_drafts.values()))
    _check_failure_budget(corrections)
    for (index, draft), correction in zip(unfaithful_drafts.items(), corrections, strict=True):
        if isinstance(correction, Uncorrectable):
            outcome, target = f"dropped in correction: {correction.error}", None
        elif isinstance(correction, Failure):
            outcome, target = "dropped: the corrector or the judge failed", None
        else:
            outcome, target = CORRECTED, JudgedResponse.from_draft(correction)
        original = JudgedResponse.from_draft(draft)
        revisions[index] = Revision(outcome=outcome, original=original, target=target)
    return [revisions[index] for index in range(len(samples))]


def build_sft_rows(
    rows: Sequence[Row], revisions: Sequence[Revision], corrected_weight: float
) -> list[Row]:
    """Return the rows of SFT-2. A corrected draft has `corrected_weight`, and any other has 1."""
    return [
        select_question_columns(row).with_columns(
            explanation=revision.target.text,
            weight=corrected_weight if revision.outcome == CORRECTED else 1.0,
        )
        for row, revision in zip(rows, revisions, strict=True)
        if revision.target
    ]


def build_preference_pairs(revisions: Sequence[Revision]) -> list[PreferencePair]:
    """Return a pair for each revision whose target differs from its original."""
    return [
        PreferencePair(row_index=index, chosen=revision.target, rejected=revision.original)
        for index, revision in enumerate(revisions)
        if revision.target and revision.original and revision.target.text != revision.original.text
    ]


def build_dpo_rows(rows: Sequence[Row], pairs: Sequence[PreferencePair]) -> list[Row]:
    """Return the row of each pair, with `chosen` and `rejected` columns."""
    return [
        select_question_columns(rows[pair.row_index]).with_columns(
            chosen=pair.chosen.text, rejected=pair.rejected.text
        )
        for pair in pairs
    ]


def _create_draft(sample: ChartSample, use_answers: bool) -> Draft:
    text = get_response_text(sample) or ""
    case = ChartCase(text, read_evidence(sample["evidence"]), sample["question"])
    verdict = ChartVerdict(claims=sample.verdict.claims)
    return Draft(case, verdict, sample["answer"] if use_answers else None)


def _find_drop_reason(
    sample: ChartSample, original: JudgedResponse, is_truncated: bool, use_answers: bool
) -> str | None:
    if is_truncated:  # training on it would teach the model to stop mid-sentence
        return "cut off at max_new_tokens"
    if original.unsupported:
        return None
    if not original.supported:  # training on it would teach the model to make no claims
        return "no supported claim"
    return "wrong answer" if use_answers and sample.verdict.correct is False else None


def _check_failure_budget(corrections: Sequence[Draft | Failure]) -> None:
    """Raise if too many requests failed, so that an outage does not shrink the training data."""
    failures = [
        correction
        for correction in corrections
        if isinstance(correction, Failure) and not isinstance(correction, Uncorrectable)
    ]
    if exceeds_failure_budget(len(failures), len(corrections)):
        raise JudgeUnavailableError(
            f"The corrector or the judge failed on {len(failures)} of {len(corrections)} "
            f"responses. The first cause: {failures[0].error}\nReplies are cached. Run the same "
            "command again to resume."
        )
