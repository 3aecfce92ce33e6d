"""Build the training data of SFT-1: explanations that the judge finds correct and verified."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel

from faithful_core.errors import UserError, exceeds_failure_budget
from faithful_core.files import (
    LOCK_FILE,
    OutputConflictError,
    acquire_output_directory,
    remove_partial_files,
    write_atomically,
    write_jsonl,
)
from judges.base import Failure
from judges.settings import JudgeSettings
from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS, ChartScorer
from lmms_eval_tasks.charts.evidence import EvidenceFinder
from lmms_eval_tasks.charts.verdict import ChartSampleVerdict
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.scoring import judge_rows
from lmms_faithful.datasets.charts.explanation_sources import (
    ChartRecipe,
    RowsBySplit,
    add_questions,
    generate_splits,
    generate_teacher_explanations,
    load_source_splits,
)

BUILD_RECORD_FILE = "build.json"

_IMAGE_DIRECTORY = "images"
# `evidence` replaces `table`.
_OMITTED_COLUMNS = {"table", "response", "error", *CHART_FAITHFULNESS.verdict_columns}


class _DropReason(StrEnum):
    """Why a training row or chart is discarded. The values are keys in `build.json`."""

    FAILED = "no explanation or no verdict"
    WRONG_ANSWER = "wrong answer"
    UNSUPPORTED_CLAIM = "unsupported claim"
    UNCERTAIN_CLAIM = "uncertain claim"
    NO_CLAIMS = "no claims"
    NO_QUESTION = "chart whose table allows no question"


class BuildRecord(BaseModel):
    """The content of `build.json`. `rows` and `dropped` are empty until the build has finished."""

    format: int = 1
    recipe: ChartRecipe
    judge: str
    tolerance: float
    rows: dict[str, int] = {}
    dropped: dict[str, int] = {}


def build_charts(recipe: ChartRecipe, output: Path, settings: JudgeSettings) -> BuildRecord:
    """Write train.jsonl and test.jsonl, and return the record of the build.

    Test rows are never filtered, because that would make the test split easier.

    Args:
        recipe: What to build.
        output: The dataset directory. It must be empty, or hold a build with the same settings.
        settings: The judge that verifies the explanations.
    """
    record = BuildRecord(recipe=recipe, judge=settings.judge, tolerance=settings.tolerance)
    output = output.absolute()
    source_splits = load_source_splits(recipe.source, recipe) if recipe.source else None
    with acquire_output_directory(output, lambda: _check_output_content(output, record)):
        remove_partial_files(output / _IMAGE_DIRECTORY)
        write_atomically(output / BUILD_RECORD_FILE, record.model_dump_json(indent=2))
        splits, unused_chart_count = _prepare_splits(recipe, source_splits, output, settings)
        splits["train"], drop_reasons = _verify_explanations(splits["train"], recipe, settings)
        drop_reasons += [_DropReason.NO_QUESTION] * unused_chart_count
        record.dropped = dict(Counter(reason.value for reason in drop_reasons))
        if not splits["train"]:
            raise UserError(f"No explanation is correct and verified. Dropped: {record.dropped}.")
        for split, rows in splits.items():
            if rows:
                write_jsonl(output / f"{split}.jsonl", [_export_row(row, output) for row in rows])
            record.rows[split] = len(rows)
        write_atomically(output / BUILD_RECORD_FILE, record.model_dump_json(indent=2) + "\n")
    return record


def _check_output_content(output: Path, record: BuildRecord) -> None:
    if all(path.name == LOCK_FILE for path in output.iterdir()):
        return
    try:
        previous = BuildRecord.model_validate_json((output / BUILD_RECORD_FILE).read_bytes())
    except (OSError, ValueError):
        raise OutputConflictError("files that are not a dataset of `build charts`") from None
    if previous.model_copy(update={"rows": {}, "dropped": {}}) != record:
        raise OutputConflictError("a chart dataset that was built with other settings")


def _prepare_splits(
    recipe: ChartRecipe, source_splits: RowsBySplit | None, output: Path, settings: JudgeSettings
) -> tuple[RowsBySplit, int]:
    """Return the rows with questions, and the number of training charts that got no question."""
    if source_splits is None:
        return generate_splits(recipe, output / _IMAGE_DIRECTORY), 0
    finder = EvidenceFinder(settings)
    splits = {
        split: list(add_questions(rows, recipe, finder)) for split, rows in source_splits.items()
    }
    source_charts = {row["chart_hash"] for row in source_splits["train"]}
    return splits, len(source_charts - {row["chart_hash"] for row in splits["train"]})


def _verify_explanations(
    rows: Sequence[Row], recipe: ChartRecipe, settings: JudgeSettings
) -> tuple[list[Row], list[_DropReason]]:
    """Return the rows with a correct and verified explanation, and why each other was dropped."""
    scorer = ChartScorer(settings)
    scorer.check(rows)
    if recipe.teacher:
        rows = generate_teacher_explanations(rows, recipe.teacher, settings)
    judgements = judge_rows(scorer, [row.with_columns(response=row["explanation"]) for row in rows])
    verified_rows, drop_reasons, errors = [], [], []
    for row, judgement in zip(rows, judgements, strict=True):
        if error := row.get("teacher_error") or judgement.error:
            errors.append(error)
            drop_reasons.append(_DropReason.FAILED)
        elif reason := _find_drop_reason(judgement.verdict):
            drop_reasons.append(reason)
        else:
            verified_rows.append(row)
    if exceeds_failure_budget(len(errors), len(rows)):
        raise UserError(
            f"{len(errors)} of {len(rows)} rows have {_DropReason.FAILED}. The first cause: "
            f"{errors[0]}\nReplies are cached. Run the same command again to resume."
        )
    return verified_rows, drop_reasons


def _find_drop_reason(verdict: ChartSampleVerdict | Failure) -> _DropReason | None:
    if isinstance(verdict, Failure):
        return _DropReason.FAILED
    if not verdict.correct:
        return _DropReason.WRONG_ANSWER
    if not verdict.faithful:
        return _DropReason.UNSUPPORTED_CLAIM
    if not verdict.claims:
        return _DropReason.NO_CLAIMS
    return None if verdict.is_verified else _DropReason.UNCERTAIN_CLAIM


def _export_row(row: Row, output: Path) -> dict[str, object]:
    """Copy the row's image into `output`, and return its columns with a relative image path."""
    image, image_directory = Path(row["image"]), output / _IMAGE_DIRECTORY
    if image.parent != image_directory:
        content = image.read_bytes()
        suffix = image.suffix or ".png"
        image = image_directory / f"{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
        write_atomically(image, content)
    columns = {name: value for name, value in row.items() if name not in _OMITTED_COLUMNS}
    return {**columns, "image": f"{_IMAGE_DIRECTORY}/{image.name}"}
