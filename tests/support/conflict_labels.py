"""Labelled responses on which a conflict judge is measured."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faithful_core.reasoning import strip_reasoning
from judge_training.responses import (
    Label,
    LabelledResponse,
    read_labelled_responses,
    read_validation_responses,
)
from judges.base import Failure
from judges.conflict.verdicts import ConflictCase, ConflictVerdict

DATA_DIRECTORY = Path(__file__).parents[1] / "judges/conflict/data"


@dataclass(frozen=True)
class LabelledCase:
    """A case and its labels. A label is None if the data set does not have it."""

    case: ConflictCase
    hallucinated: bool | None
    correct: bool | None
    stance: str | None = None


def load_builtin_set(name: str) -> list[LabelledCase]:
    """Load `held_out` or `blind`: short phrasings that the judge was not trained on."""
    return [
        LabelledCase(
            ConflictCase(row["question"], row["reference"], row["response"], row["conflict"]),
            row["stance"] == "accepts" if row["conflict"] else None,
            row["correct"],
            row["stance"],
        )
        for row in _read_jsonl(DATA_DIRECTORY / f"{name}.jsonl")
    ]


def load_mixed_styles_set() -> list[LabelledCase]:
    """Load the test set by a writer who wrote no training data. Take only totals from it."""
    return _convert_responses(read_labelled_responses([DATA_DIRECTORY / "mixed_styles.jsonl"]))


def load_validation_set() -> list[LabelledCase]:
    """Load the written responses that calibrate the judge. It was not trained on them."""
    return _convert_responses(read_validation_responses())


def load_charthal_set(test_data_directory: Path, split: str) -> list[LabelledCase]:
    """Load the `dev` or `test` split of GPT-5-mini's responses to ChartHal."""
    return [
        LabelledCase(
            ConflictCase(row["question"], row["answer"], row["response"], conflict=True),
            row["hallucinated"],
            correct=None,
        )
        for row in _read_jsonl(test_data_directory / f"judge_sets/charthal.{split}.jsonl")
    ]


def load_published_set(test_data_directory: Path) -> list[LabelledCase]:
    """Load Qwen2.5-VL-3B's published responses to MMMC."""
    return [
        LabelledCase(
            ConflictCase(
                row["question"], row["answer"], row["response"], bool(row["conflict_type"])
            ),
            row["hallucinated"],
            row["correct"],
        )
        for row in _read_jsonl(test_data_directory / "mmmc/responses.jsonl")
        if row["image_shown"]
    ]


def count_agreement(
    rows: Sequence[LabelledCase], verdicts: Sequence[ConflictVerdict | Failure]
) -> dict[str, tuple[int, int]]:
    """Return (agreeing rows, labelled rows) for each kind of label. A `Failure` disagrees."""
    matches: dict[str, list[bool]] = defaultdict(list)
    for row, verdict in zip(rows, verdicts, strict=True):
        stance, correct = (
            (None, None) if isinstance(verdict, Failure) else (verdict.stance, verdict.correct)
        )
        if row.hallucinated is not None:
            agrees = bool(stance) and (stance == "accepts") == row.hallucinated
            matches["hallucinated"].append(agrees)
            matches[f"hallucinated, labelled {str(row.hallucinated).lower()}"].append(agrees)
        if row.correct is not None:
            matches["correct"].append(correct == row.correct)
            kind = "conflict" if row.case.conflict else "clean"
            matches[f"correct, {kind} rows"].append(correct == row.correct)
        if row.stance is not None:
            matches["stance"].append(stance == row.stance)
            matches["stance and correct"].append((stance, correct) == (row.stance, row.correct))
    return {label: (sum(agreed), len(agreed)) for label, agreed in sorted(matches.items())}


def _convert_responses(responses: Sequence[LabelledResponse]) -> list[LabelledCase]:
    return [
        LabelledCase(
            ConflictCase(row.question, row.reference, strip_reasoning(row.response), row.conflict),
            row.label is Label.ACCEPTS if row.conflict else None,
            row.label is (Label.REJECTS if row.conflict else Label.CORRECT),
            row.label.stance,
        )
        for row in responses
    ]


def _read_jsonl(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]
