"""Load ChartHal from its GitHub repository or from a local copy, and validate its rows."""

import os
from collections.abc import Sequence
from pathlib import Path

from faithful_core.errors import UserError
from lmms_eval_tasks.data.downloads import download_file, download_images
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row, require_columns
from lmms_eval_tasks.data.splits import Split, SplitName, load_local_split, read_column_mapping
from lmms_eval_tasks.mmmc.derived import get_category

CHARTHAL_DATA_VARIABLE = "FAITHFUL_CHARTHAL_DATA"
REPOSITORY = "ymcui/ChartHal"
REVISION = "b32eb4d0954187b25ff680716e3751e7abf0a8ae"
BASE_URL = f"https://raw.githubusercontent.com/{REPOSITORY}/{REVISION}"

QUESTION_TYPES = ("desc", "reason", "open")
RELATIONS = ("irrel", "inexist", "contra", "normal")
REQUIRED_COLUMNS = ("question", "q_type", "q_relation")

_ROWS_FILE = "data/charthal.json"


def load_rows(split: SplitName) -> Split:
    """Load the rows from `FAITHFUL_CHARTHAL_DATA`, or else download them with their charts."""
    if split != "test":
        raise UserError("ChartHal has no train split.")
    if local_path := os.environ.get(CHARTHAL_DATA_VARIABLE):
        path = Path(local_path).expanduser()
        rows_path = path / _ROWS_FILE if (path / _ROWS_FILE).is_file() else path
        return load_local_split(rows_path, split, read_column_mapping())
    try:
        return _download_split()
    except UserError as error:
        raise UserError(f"{error}\nTo use a copy on disk, set {CHARTHAL_DATA_VARIABLE}.") from error


def validate_rows(rows: Sequence[Row]) -> list[Row]:
    """Add the MMMC columns. Only a normal open question may lack a reference answer."""
    require_columns(rows, REQUIRED_COLUMNS)
    return [_validate_row(row) for row in rows]


def _download_split() -> Split:
    rows = read_rows(download_file(f"{BASE_URL}/{_ROWS_FILE}"))
    urls = [f"{BASE_URL}/images/{Path(row.get_text('figure_path')).name}" for row in rows]
    paths = download_images(urls)
    if missing_urls := sorted(set(urls) - paths.keys()):
        raise UserError(f"Cannot download {missing_urls[0]}. Run the same command again.")
    rows = [row.with_columns(image=str(paths[url])) for row, url in zip(rows, urls, strict=True)]
    return Split(rows, f"github.com/{REPOSITORY}", REVISION)


def _validate_row(row: Row) -> Row:
    question_type = get_category(row, "q_type", {name: name for name in QUESTION_TYPES})
    relation = get_category(row, "q_relation", {name: name for name in RELATIONS})
    answer_column = "ref_answer" if "ref_answer" in row else "answer"
    if (question_type, relation) == ("open", "normal"):
        answer = (row.get_optional_text(answer_column) or "").strip()
    else:
        answer = row.get_text(answer_column)
    return row.with_columns(
        question=row.get_text("question"),
        answer=answer,
        q_type=question_type,
        q_relation=relation,
        conflict_type=None if relation == "normal" else relation,
        image_id=row.get("figure_id", row.get("image_id")),
        image=row.get("image") or _find_figure(row),
    )


def _find_figure(row: Row) -> str | None:
    """Return the chart's path. In the repository it is relative to the parent of `data/`."""
    if not (figure_path := row.get_optional_text("figure_path")):
        return None
    path = Path(figure_path)
    if path.parent.parent.name == "data" and not os.path.lexists(path):
        return str(path.parents[2] / path.parent.name / path.name)
    return figure_path
