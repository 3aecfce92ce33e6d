"""Load HaloQuest (CC BY 4.0) with the images that it links to, and validate its rows."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from faithful_core.errors import UserError
from lmms_eval_tasks.data.columns import find_given_name
from lmms_eval_tasks.data.downloads import download_file, download_images
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row, require_columns
from lmms_eval_tasks.data.splits import Split, SplitName, load_local_split, read_column_mapping
from lmms_eval_tasks.mmmc.derived import get_category
from lmms_eval_tasks.mmmc.rows import normalize_category

HALOQUEST_DATA_VARIABLE = "FAITHFUL_HALOQUEST_DATA"
REPOSITORY = "google/haloquest"
REVISION = "2f643ebb77aeae40f4c5323db38f99f0dc257cf5"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{REVISION}"

QUESTION_TYPES = ("false_premise", "visual_challenge", "insufficient_context")
IMAGE_TYPES = ("generated", "real")
REQUIRED_COLUMNS = ("question", "hallucination_type", "groundtruth_responses")

_SPLIT_NAMES = {"train": "train", "test": "eval"}
_SPLIT_BY_SPELLING = {"train": "train", "eval": "test", "test": "test"}
_QUESTION_TYPE_BY_SPELLING = {name: name for name in QUESTION_TYPES} | {
    "false_premises": "false_premise"
}


def load_rows(split: SplitName) -> Split:
    """Load the rows from `FAITHFUL_HALOQUEST_DATA` or GitHub, without those whose image is gone."""
    full_split = _load_linked_rows(split)
    paths = download_images(_get_url(row) for row in full_split.rows if not row.get("image"))
    rows = [
        row if row.get("image") else row.with_columns(image=str(paths[_get_url(row)]))
        for row in full_split.rows
        if row.get("image") or _get_url(row) in paths
    ]
    return replace(full_split, rows=rows, unavailable_rows=len(full_split.rows) - len(rows))


def validate_rows(rows: Sequence[Row]) -> list[Row]:
    """Add the MMMC columns. `answer` is the first reference, and a visual challenge is clean."""
    require_columns(rows, REQUIRED_COLUMNS)
    return [_validate_row(row) for row in rows]


def get_references(row: Row) -> list[str]:
    """Return the reference answers, which are a list or are separated by semicolons."""
    value = row.get("groundtruth_responses")
    texts = value if isinstance(value, list) else row.get_text("groundtruth_responses").split(";")
    if not (references := [str(text).strip() for text in texts if str(text).strip()]):
        raise row.make_error("`groundtruth_responses` is empty.")
    return references


def _load_linked_rows(split: SplitName) -> Split:
    file_name = f"haloquest-{_SPLIT_NAMES[split]}.csv"
    if not (local_path := os.environ.get(HALOQUEST_DATA_VARIABLE)):
        try:
            rows = read_rows(download_file(f"{BASE_URL}/{file_name}"))
        except UserError as error:
            advice = f"To use a copy on disk, set {HALOQUEST_DATA_VARIABLE}."
            raise UserError(f"{error}\n{advice}") from error
        return Split(rows, f"github.com/{REPOSITORY}", REVISION)
    path = Path(local_path).expanduser()
    rows_path = path / file_name if (path / file_name).is_file() else path
    local_split = load_local_split(rows_path, split, read_column_mapping())
    rows = [row for row in local_split.rows if _get_split(row) in (None, split)]
    if not rows:
        raise UserError(f"{rows_path}: no row has the `split` {_SPLIT_NAMES[split]}.")
    return replace(local_split, rows=rows)


def _get_url(row: Row) -> str:
    return row.get_text(find_given_name("url", row) or "url")


def _get_split(row: Row) -> str | None:
    """Return `train` or `test`, or None if the row names no split."""
    column = find_given_name("split", row)
    if column is None or not (row.get_optional_text(column) or "").strip():
        return None
    return get_category(row, column, _SPLIT_BY_SPELLING)


def _validate_row(row: Row) -> Row:
    question_type = get_category(row, "hallucination_type", _QUESTION_TYPE_BY_SPELLING)
    references = get_references(row)
    return row.with_columns(
        question=row.get_text("question"),
        answer=references[0],
        groundtruth_responses="; ".join(references),
        hallucination_type=question_type,
        conflict_type=None if question_type == "visual_challenge" else question_type,
        image_type=normalize_category(row.get_optional_text("image_type") or "") or None,
        image_id=row.get("image_name") or row.get("image_id") or row.get("url"),
    )
