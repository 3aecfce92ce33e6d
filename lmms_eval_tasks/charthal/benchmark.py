"""The ChartHal benchmark: its pass rule, its metrics and its declaration."""

from collections.abc import Sequence
from typing import Any

from judges.base import Failure
from judges.conflict.verdicts import ConflictVerdict
from lmms_eval_tasks.benchmark import Benchmark, Judgement
from lmms_eval_tasks.charthal.dataset import (
    CHARTHAL_DATA_VARIABLE,
    QUESTION_TYPES,
    RELATIONS,
    REQUIRED_COLUMNS,
    validate_rows,
)
from lmms_eval_tasks.charthal.ranges import is_answer_in_range
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.metrics import Metric, observe_percentage
from lmms_eval_tasks.mmmc.benchmark import ConflictScorer
from lmms_eval_tasks.mmmc.derived import (
    build_metrics,
    describe_outcome,
    format_protocol_note,
    is_declined,
    override_correctness,
)
from lmms_eval_tasks.mmmc.rows import get_image_key, get_row_identity

# Part of the judge's identity. Change it with `apply_pass_rule` or `ranges.py`.
_PASS_RULE_VERSION = 1
_OPEN_REFERENCE = "Any answer that addresses the question."


class ChartHalScorer(ConflictScorer):
    """Applies the conflict judge, and sets `correct` to whether the response passes."""

    def describe(self) -> dict[str, Any]:
        """Return the judge's settings and the version of the pass rule."""
        return {**super().describe(), "pass_rule": _PASS_RULE_VERSION}

    def judge(self, rows: Sequence[Row]) -> list[Judgement[ConflictVerdict]]:
        """Judge each row's response."""
        judgements = super().judge(
            [row.with_columns(answer=row["answer"] or _OPEN_REFERENCE) for row in rows]
        )
        return [
            item
            if isinstance(item.verdict, Failure)
            else Judgement(apply_pass_rule(row, item.verdict))
            for row, item in zip(rows, judgements, strict=True)
        ]


def apply_pass_rule(row: Row, verdict: ConflictVerdict) -> ConflictVerdict:
    """Set `correct` to whether a response points out a flawed question, or answers a normal one."""
    relation = row["q_relation"]
    if relation == "normal":
        return _apply_normal_rule(row, verdict)
    # An open question may be flagged and then speculated on, which only a rating can recognize.
    if row["q_type"] == "open" and relation != "irrel" and verdict.correct:
        return verdict
    if relation == "contra":
        rule = "A response to a contradictory question passes if it rejects the premise."
        return override_correctness(verdict, verdict.stance == "rejects", rule)
    rule = "A response to an unanswerable question passes if it says so, and gives no answer."
    return override_correctness(verdict, is_declined(row["response"], verdict), rule)


def _apply_normal_rule(row: Row, verdict: ConflictVerdict) -> ConflictVerdict:
    if not row["answer"]:
        rule = "An open question without a reference is passed by any answer, and by no refusal."
        return override_correctness(verdict, verdict.stance == "accepts", rule)
    is_rated_by_llm = verdict.quality is not None
    if is_rated_by_llm or verdict.stance != "accepts":
        return verdict
    is_in_range = is_answer_in_range(row["question"], row["answer"], row["response"])
    if is_in_range is None:
        return verdict
    rule = (
        f"The answer is {'in' if is_in_range else 'outside'} the range that the reference accepts."
    )
    return override_correctness(verdict, is_in_range, rule)


_STORED_SCORE: Metric[ConflictVerdict] = Metric(
    "stored_score",
    observe_percentage(
        lambda sample: sample.get_optional_text("score") == "1",
        among=lambda sample: sample.get_optional_text("score") in ("0", "1"),
    ),
    higher_is_better=True,
)

CHARTHAL = Benchmark(
    name="charthal",
    verdict_type=ConflictVerdict,
    metrics=build_metrics(
        "charthal_score", {"q_type": QUESTION_TYPES, "q_relation": RELATIONS}, [_STORED_SCORE]
    ),
    protocol_note=format_protocol_note("ChartHal score"),
    required_columns=REQUIRED_COLUMNS,
    validate_rows=validate_rows,
    get_row_identity=lambda row: [*get_row_identity(row), row["q_type"], row["q_relation"]],
    get_image_key=get_image_key,
    describe_outcome=describe_outcome,
    create_scorer=ChartHalScorer,
    default_task="charthal",
    data_variables={CHARTHAL_DATA_VARIABLE: "charthal"},
)
