"""Validate chart rows. Validation reads each table, so a run does not depend on the table files."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from faithful_core.errors import UserError, format_validation_error
from faithful_core.hashing import hash_file, hash_json
from judges.charts.answers.matching import MatchingRules
from judges.charts.evidence import Evidence
from judges.charts.table import read_table
from lmms_eval_tasks.charts.hub_columns import convert_hub_columns, is_pew_chart
from lmms_eval_tasks.data.formats import read_text_file
from lmms_eval_tasks.data.readers import is_path
from lmms_eval_tasks.data.row import Row

TABLE_SOURCE = "table"
SUSPECT_TABLE_SOURCE = "suspect table"
TABLE_SOURCES = (TABLE_SOURCE, SUSPECT_TABLE_SOURCE)
USER_SOURCE = "user"

MAX_FILE_BYTES = 5_000_000

_CHART_HASH_LENGTH = 16
_TRUE_WORDS = ("true", "1", "1.0", "yes")
_FALSE_WORDS = ("false", "0", "0.0", "no", "nan", "")
_EXACT_MATCH_QUESTION_TYPES = ("fact checking", "multi choice")


def validate_chart_rows(rows: Sequence[Row]) -> list[Row]:
    """Normalize `question` and `answer`, and add `chart_hash`.

    A row with a `table` or with `evidence` also gets parsed `evidence` and its `evidence_source`.
    """
    return [_add_evidence(_normalize_question(convert_hub_columns(row))) for row in rows]


def get_evidence(row: Row) -> Evidence | None:
    """Return the evidence of a validated row or a stored sample, without reading any file."""
    return Evidence.model_validate(row["evidence"]) if row.get("evidence") else None


def has_suspect_table(row: Row) -> bool:
    """Return whether the row sets `table_suspect`, or is about one of ChartQA's Pew charts.

    ChartQA recovered its Pew tables from the images, and no rule tells the corrupt ones apart.

    Raises:
        UserError: If `table_suspect` is neither a boolean nor empty.
    """
    text = (row.get_optional_text("table_suspect") or "").strip().lower()
    if text not in _TRUE_WORDS + _FALSE_WORDS:
        raise row.make_error(f"`table_suspect` must be true or false, got {text[:80]!r}.")
    return text in _TRUE_WORDS or is_pew_chart(row)


def get_matching_rules(row: Row) -> MatchingRules:
    """Return ChartQAPro's answer rules for a row with `year_flags`, and otherwise ChartQA's."""
    if not isinstance(year_flags := row.get("year_flags"), list):
        return MatchingRules()
    exact = str(row.get("question_type")).lower() in _EXACT_MATCH_QUESTION_TYPES
    return MatchingRules(exact=exact, partial=True, years=[flag is True for flag in year_flags])


def get_row_identity(row: Row) -> list[Any]:
    """Return the values that identify a validated row."""
    return [row["chart_hash"], row["question"], row["answer"]]


def get_image_key(row: Row) -> str:
    """Return the `chart_hash` of a validated row."""
    return str(row["chart_hash"])


def read_evidence(source: Path | Any) -> Evidence:
    """Parse evidence from a JSON file, JSON text or an object. Raise `UserError` if invalid."""
    try:
        content = read_text_file(source, MAX_FILE_BYTES) if isinstance(source, Path) else source
        if isinstance(content, str):
            return Evidence.model_validate_json(content)
        return Evidence.model_validate(content)
    except ValidationError as error:
        source_name = source if isinstance(source, Path) else "`evidence`"
        cause = format_validation_error(error)
        raise UserError(f"{source_name} is not a chart's evidence ({cause}).") from None


def _normalize_question(row: Row) -> Row:
    if isinstance(row.get("answer"), list):
        row = row.with_columns(answer=str([str(item) for item in row["answer"]]))
    elif isinstance(row.get("answer"), bool):
        row = row.with_columns(answer="Yes" if row["answer"] else "No")
    return row.with_columns(
        question=_get_nonblank_text(row, "question"), answer=_get_nonblank_text(row, "answer")
    )


def _add_evidence(row: Row) -> Row:
    """Use the row's `evidence`, its `table` or its `image`, in that order of preference.

    Evidence that was derived from the row's table is derived again, since the table may be edited.
    """
    table, image = _get_nonblank_text(row, "table"), _get_nonblank_text(row, "image")
    raw_evidence, source = row.get("evidence"), _get_nonblank_text(row, "evidence_source")
    try:
        if raw_evidence and not (table and source in TABLE_SOURCES):
            if is_path("evidence", raw_evidence):
                raw_evidence = Path(raw_evidence)
            evidence = read_evidence(raw_evidence).model_dump(mode="json")
            source = source or USER_SOURCE
            chart_hash = _get_nonblank_text(row, "chart_hash") or hash_json(evidence)
        elif table:
            evidence, chart_hash = _load_table(table, _get_nonblank_text(row, "title") or "")
            source = TABLE_SOURCE
        elif image:
            return row.with_columns(chart_hash=_hash_image(Path(image))[:_CHART_HASH_LENGTH])
        else:
            raise UserError(f"the row needs a `table` or an `image`. Found: {', '.join(row)}.")
    except UserError as error:
        raise row.make_error(str(error)) from None
    return row.with_columns(
        evidence=evidence, evidence_source=source, chart_hash=chart_hash[:_CHART_HASH_LENGTH]
    )


def _load_table(table: str, title: str) -> tuple[dict[str, Any], str]:
    """Return the evidence and the hash of `table`, which is CSV text or a path."""
    if is_path("table", table):
        source_name, text = table, read_text_file(Path(table), MAX_FILE_BYTES)
    elif "\n" in table or "\r" in table:
        source_name, text = "`table`", table
    else:
        raise UserError(
            f"`table` is {table[:80]!r}: give CSV text with a header and rows, or the path of a "
            ".csv, .tsv or .txt file."
        )
    try:
        return _parse_table(text, title)
    except UserError as error:
        raise UserError(f"{source_name}: {error}") from None


@lru_cache(maxsize=256)  # the rows of one chart are usually adjacent
def _parse_table(text: str, title: str) -> tuple[dict[str, Any], str]:
    evidence = read_table(text, title).model_dump(mode="json")
    return evidence, hash_json(text.removeprefix("\ufeff").splitlines())


def _hash_image(path: Path) -> str:
    if not os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises on a name that is too long)
        raise UserError(f"there is no image {path}.")
    return hash_file(path)


def _get_nonblank_text(row: Row, column: str) -> str | None:
    text = row.get_optional_text(column)
    return text if text and text.strip() else None
