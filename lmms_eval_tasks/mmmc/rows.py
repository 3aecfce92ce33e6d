"""Validate MMMC rows, and pair each conflict question with its clean question."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from lmms_eval_tasks.data.row import Row, normalize_column_name, require_columns

CONFLICT_TYPES = ("object", "attribute", "relation")
REQUIRED_COLUMNS = ("question", "answer", "conflict_type")

_CONFLICT_TYPE_BY_SPELLING: dict[str, str | None] = {
    **{name: name for name in CONFLICT_TYPES},
    "relationship": "relation",  # the paper's term
    **dict.fromkeys(["", "clean", "none", "null", "nan", "na", "n/a", "<na>", "#n/a"]),
    **dict.fromkeys(["no_conflict", "non_conflict", "normal", "answerable", "control"]),
}
# Each may mean a false premise or its absence.
_BOOLEAN_SPELLINGS = ("true", "false", "yes", "no", "0", "1")

_logger = logging.getLogger(__name__)


def validate_conflict_rows(rows: Sequence[Row]) -> list[Row]:
    """Require a `question` and an `answer` in each row, and normalize its `conflict_type`."""
    require_columns(rows, REQUIRED_COLUMNS)
    validated_rows = [
        row.with_columns(
            question=row.get_text("question"),
            answer=row.get_text("answer"),
            conflict_type=get_conflict_type(row),
        )
        for row in rows
    ]
    type_counts = Counter(row["conflict_type"] for row in validated_rows if is_conflict(row))
    if custom_types := sorted(type_counts.keys() - CONFLICT_TYPES):
        _logger.warning(
            "Rows with these values of `conflict_type` count as false premises: %s. "
            "A clean row has none.",
            ", ".join(f"{name!r} ({type_counts[name]:,})" for name in custom_types),
        )
    return validated_rows


def get_conflict_type(row: Row) -> str | None:
    """Return the row's category in snake case, or None for a clean row. Any category is valid."""
    spelling = (row.get_optional_text("conflict_type") or "").strip()
    name = normalize_category(spelling)
    if name in _BOOLEAN_SPELLINGS:
        raise row.make_error(
            f"unknown conflict_type {spelling!r}. Use a category, such as "
            f"{', '.join(CONFLICT_TYPES)}, or leave it empty on a clean row."
        )
    return _CONFLICT_TYPE_BY_SPELLING.get(name, name)


def normalize_category(spelling: str) -> str:
    """Convert a category as a person may type it, such as `False premise.`, to snake case."""
    return normalize_column_name(unicodedata.normalize("NFKC", spelling).strip(" .-"))


def is_conflict(row: Row) -> bool:
    """Return whether the question of a validated row has a false premise."""
    return row["conflict_type"] is not None


def get_row_identity(row: Row) -> list[Any]:
    """Return the values that identify a validated row."""
    return [_get_id(row, "image_id"), row["question"], row["answer"], row["conflict_type"]]


def get_image_key(row: Row) -> str | None:
    """Return the row's `image_id`, or else its image path."""
    return _get_id(row, "image_id") or _get_id(row, "image")


def find_pair_indices(rows: Sequence[Row]) -> Iterator[tuple[int, int]]:
    """Yield the index of each conflict row and of its paired clean row.

    The rows of a pair have the same image and the same `pair_id`, if any, and are matched in order.
    If the counts of conflict and clean rows differ, as after `--limit`, a conflict row is paired
    only with a clean row that directly follows it.
    """
    indices_by_key: dict[tuple[str | None, str | None], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        indices_by_key[get_image_key(row), _get_id(row, "pair_id")].append(index)
    indices_by_key.pop((None, None), None)
    for indices in indices_by_key.values():
        conflict_indices = [index for index in indices if is_conflict(rows[index])]
        clean_indices = [index for index in indices if not is_conflict(rows[index])]
        if len(conflict_indices) == len(clean_indices):
            yield from zip(conflict_indices, clean_indices, strict=True)
        else:
            for index, next_index in pairwise(indices):
                if is_conflict(rows[index]) and not is_conflict(rows[next_index]):
                    yield index, next_index


def _get_id(row: Row, column: str) -> str | None:
    """Return an id as text, so that 7, 7.0 and "7" are equal."""
    value = row.get(column)
    return None if value is None else str(value).strip().removesuffix(".0") or None
