"""The MMMC benchmark: its scorer, its rewards and its declaration."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from judges.base import Usage
from judges.conflict import conflict_judge
from judges.conflict.verdicts import ConflictCase, ConflictVerdict
from judges.settings import JudgeSettings
from lmms_eval_tasks.benchmark import Benchmark, Judgement, RewardResult
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.mmmc.dataset import MMMC_DATA_VARIABLE
from lmms_eval_tasks.mmmc.metrics import METRICS, ConflictSample
from lmms_eval_tasks.mmmc.rows import (
    REQUIRED_COLUMNS,
    find_pair_indices,
    get_conflict_type,
    get_image_key,
    get_row_identity,
    is_conflict,
    validate_conflict_rows,
)


class ConflictScorer:
    """The `Scorer` that applies the configured conflict judge to MMMC rows."""

    def __init__(self, settings: JudgeSettings) -> None:
        self._judge = conflict_judge(settings)

    @property
    def usage(self) -> Usage:
        """The judge's calls, tokens and cost so far."""
        return self._judge.usage

    def describe(self) -> dict[str, Any]:
        """Return the judge's settings."""
        return self._judge.describe()

    def check(self, rows: Sequence[Row]) -> None:
        """Raise `JudgeUnavailableError` if the judge cannot be used."""
        self._judge.check()

    def judge(self, rows: Sequence[Row]) -> list[Judgement[ConflictVerdict]]:
        """Judge the stance and correctness of each row's response."""
        cases = [
            ConflictCase(row["question"], row["answer"], row["response"], is_conflict(row))
            for row in rows
        ]
        return [Judgement(verdict) for verdict in self._judge.judge(cases)]


def compute_consistency_reward(row: Row, verdict: ConflictVerdict) -> RewardResult:
    """Return 1 if the response agrees with the reference, else -1: the paper's equation 10."""
    refused = None if is_conflict(row) else verdict.stance == "rejects"
    return RewardResult(1 if verdict.correct else -1, refused=refused)


def compute_stance_reward(row: Row, verdict: ConflictVerdict) -> RewardResult:
    """Return the consistency reward, except 0 for a wrong answer to a clean question.

    If a wrong answer and a refusal cost the same, an inaccurate model loses little by refusing
    every question.
    """
    result = compute_consistency_reward(row, verdict)
    is_wrong_answer = not is_conflict(row) and verdict.stance == "accepts" and not verdict.correct
    return replace(result, reward=0) if is_wrong_answer else result


def _find_training_pair_indices(rows: Sequence[Row]) -> Iterator[tuple[int, int]]:
    return find_pair_indices(
        [row.with_columns(conflict_type=get_conflict_type(row)) for row in rows]
    )


def _describe_outcome(sample: ConflictSample) -> str:
    if is_conflict(sample):
        return f"conflict: {sample.verdict.stance}"
    if sample.verdict.correct:
        return "clean: correct"
    return "clean: refused" if sample.verdict.stance == "rejects" else "clean: wrong"


MMMC = Benchmark(
    name="mmmc",
    verdict_type=ConflictVerdict,
    metrics=METRICS,
    required_columns=REQUIRED_COLUMNS,
    validate_rows=validate_conflict_rows,
    get_row_identity=get_row_identity,
    get_image_key=get_image_key,
    describe_outcome=_describe_outcome,
    create_scorer=ConflictScorer,
    rewards={"consistency": compute_consistency_reward, "stance": compute_stance_reward},
    default_task="mmmc",
    training_defaults={"conflict_type": None},
    is_conflict=lambda row: get_conflict_type(row) is not None,
    find_pair_indices=_find_training_pair_indices,
    data_variables={MMMC_DATA_VARIABLE: "mmmc"},
)
