"""The HaloQuest benchmark: its pass rule, its metrics and its declaration."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from judges.base import Failure
from judges.conflict.verdicts import ConflictVerdict
from judges.settings import JudgeSettings
from lmms_eval_tasks.benchmark import Benchmark, Judgement
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.haloquest.dataset import (
    HALOQUEST_DATA_VARIABLE,
    IMAGE_TYPES,
    QUESTION_TYPES,
    REQUIRED_COLUMNS,
    get_references,
    validate_rows,
)
from lmms_eval_tasks.mmmc.benchmark import ConflictScorer
from lmms_eval_tasks.mmmc.derived import (
    build_metrics,
    describe_outcome,
    format_protocol_note,
    is_declined,
    override_correctness,
)
from lmms_eval_tasks.mmmc.rows import get_image_key, get_row_identity, is_conflict

# Part of the judge's identity. Change it with `HaloQuestScorer` or `_select_verdict`.
_PASS_RULE_VERSION = 1


class HaloQuestScorer(ConflictScorer):
    """Applies the conflict judge. A response is correct if it agrees with any reference."""

    def __init__(self, settings: JudgeSettings) -> None:
        super().__init__(settings)
        self._is_local = settings.is_local

    def describe(self) -> dict[str, Any]:
        """Return the judge's settings and the version of the pass rule."""
        return {**super().describe(), "pass_rule": _PASS_RULE_VERSION}

    def judge(self, rows: Sequence[Row]) -> list[Judgement[ConflictVerdict]]:
        """Judge each row's response."""
        cases_by_row = [self._list_cases(row) for row in rows]
        judgements = iter(super().judge([case for cases in cases_by_row for case in cases]))
        return [
            Judgement(_select_verdict(row, list(islice(judgements, len(cases)))))
            for row, cases in zip(rows, cases_by_row, strict=True)
        ]

    def _list_cases(self, row: Row) -> list[Row]:
        """An LLM reads all references at once. The local judge compares with one at a time."""
        if not self._is_local:
            return [row.with_columns(answer=row["groundtruth_responses"])]
        if is_conflict(row):
            return [row]
        return [row.with_columns(answer=reference) for reference in get_references(row)]


def _select_verdict(
    row: Row, judgements: Sequence[Judgement[ConflictVerdict]]
) -> ConflictVerdict | Failure:
    """Return a correct verdict, or else a failure, which might have been one, or else the first."""
    verdict = max(
        (judgement.verdict for judgement in judgements),
        key=lambda verdict: 1 if isinstance(verdict, Failure) else 2 * verdict.correct,
    )
    if isinstance(verdict, Failure) or verdict.quality is not None:
        return verdict
    if row["hallucination_type"] == "insufficient_context":
        rule = "With insufficient context, a response passes if it says that it cannot tell."
        return override_correctness(verdict, is_declined(row["response"], verdict), rule)
    return verdict


HALOQUEST = Benchmark(
    name="haloquest",
    verdict_type=ConflictVerdict,
    metrics=build_metrics(
        "haloquest_accuracy", {"image_type": IMAGE_TYPES, "hallucination_type": QUESTION_TYPES}
    ),
    protocol_note=format_protocol_note("HaloQuest accuracy"),
    required_columns=REQUIRED_COLUMNS,
    validate_rows=validate_rows,
    get_row_identity=lambda row: [
        *get_row_identity(row),
        *(row[column] for column in ("groundtruth_responses", "hallucination_type", "image_type")),
    ],
    get_image_key=get_image_key,
    describe_outcome=describe_outcome,
    create_scorer=HaloQuestScorer,
    default_task="haloquest",
    data_variables={HALOQUEST_DATA_VARIABLE: "haloquest"},
)
