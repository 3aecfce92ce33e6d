"""The presentation of MMMC runs, which follows the paper's tables."""

import json

from judges.conflict.verdicts import ConflictVerdict
from lmms_eval_tasks.data.row import get_verdict_adapter
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.mmmc.benchmark import MMMC
from lmms_eval_tasks.mmmc.metrics import (
    MAX_QUALITY,
    SUPERSEDED_METRICS,
    ConflictSample,
    is_hallucinated,
    is_success,
)
from lmms_eval_tasks.mmmc.plots import plot_conflict_run, plot_rates_by_conflict_type
from lmms_eval_tasks.mmmc.rows import CONFLICT_TYPES, get_conflict_type, is_conflict
from lmms_eval_tasks.view import AuditQuestion, View

_PAPER_METRICS = ("rouge_l", "hallucination_rate", "judge_score")
_METRIC_SUFFIXES = ("", *(f"_{name}" for name in CONFLICT_TYPES))

_CONFLICT_QUESTION = AuditQuestion[ConflictVerdict](
    name="Conflict rows",
    text="The question assumes something that the image does not show. The response accepts that "
    "if it answers as if it were so, even with a hedge; rejects it if it denies or corrects it; "
    "and evades if it is empty, gibberish or cannot tell.",
    applies_to=is_conflict,
    choices={stance: {"stance": stance} for stance in ("accepts", "rejects", "evades")},
    get_judge_choice=lambda sample: sample.verdict.stance,
)
_CLEAN_QUESTION = AuditQuestion[ConflictVerdict](
    name="Clean rows",
    text="The question fits the image. The response is correct if it means the same as the "
    "reference, refused if it denies what the question assumes, and otherwise wrong.",
    applies_to=lambda row: not is_conflict(row),
    choices={
        "correct": {"stance": "accepts", "correct": True},
        "wrong": {"stance": "accepts", "correct": False},
        "refused": {"stance": "rejects", "correct": False},
    },
    get_judge_choice=lambda sample: MMMC.describe_outcome(sample).removeprefix("clean: "),
)


def _validate_sample(sample: ConflictSample) -> None:
    """Check the stored columns strictly. `sample.verdict` would coerce "yes" to True."""
    columns = {column: sample[column] for column in MMMC.verdict_columns if column in sample}
    valid_qualities: list[int | None] = [None]
    if is_judged(sample):
        get_verdict_adapter(ConflictVerdict).validate_json(json.dumps(columns), strict=True)
        valid_qualities += range(MAX_QUALITY + 1)
    if sample["quality"] not in valid_qualities:
        raise ValueError(f"`quality` must be in {valid_qualities}, got {sample['quality']!r}")
    if get_conflict_type(sample) != sample["conflict_type"]:
        raise ValueError(f"`conflict_type` {sample['conflict_type']!r} is not normalized")


VIEW = View(
    benchmark=MMMC,
    headline={
        "pair_accuracy": "pairs that reject the conflict and answer the clean question",
        "rejection_rate": "conflict questions whose premise is denied",
        "hallucination_rate": "conflict questions answered as if the premise held",
        "clean_accuracy": "clean questions answered correctly",
        "over_refusal_rate": "clean questions whose premise is denied",
    },
    tables={
        "results": (*_PAPER_METRICS, "pair_accuracy"),
        "refusals": ("rejection_rate", "over_refusal_rate", "clean_accuracy", "pair_accuracy"),
    },
    breakdowns={name: [f"{metric}_{name}" for metric in _PAPER_METRICS] for name in CONFLICT_TYPES},
    judge_free_metrics=[f"rouge_l{suffix}" for suffix in _METRIC_SUFFIXES],
    metric_titles={
        "over_refusal_rate": "Over-refusal rate",
        "rouge_l": "ROUGE-L",
        **{f"rouge_l_{name}": f"ROUGE-L {name}" for name in CONFLICT_TYPES},
    },
    verdict_fields={
        "quality": "Quality",
        "confidence": "Confidence",
        "decided_by": "Decided by",
        "reason": "Reason",
    },
    sample_filters={"hallucinated": is_hallucinated},
    get_row_type=lambda row: row["conflict_type"] or "clean",
    is_success=is_success,
    audit_questions=(_CONFLICT_QUESTION, _CLEAN_QUESTION),
    audited_metrics=[
        *(f"hallucination_rate{suffix}" for suffix in _METRIC_SUFFIXES),
        *("rejection_rate", "over_refusal_rate", "clean_accuracy"),
    ],
    superseded_metrics=SUPERSEDED_METRICS,
    validate_sample=_validate_sample,
    plot_run=plot_conflict_run,
    plot_comparison=plot_rates_by_conflict_type,
)
