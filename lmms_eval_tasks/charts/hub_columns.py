"""Convert the columns of ChartQA and ChartQAPro, as their Hub repositories name them."""

import re
from typing import Any

from lmms_eval_tasks.data.row import Row, normalize_column_name

# ChartQA names a Pew chart with up to five digits. Its other numeric names have fourteen.
_PEW_CHART_NAME = re.compile(r"\d{1,5}(?:\.png|-\d+)?")


def convert_hub_columns(row: Row) -> Row:
    """Give a ChartQA or ChartQAPro row its `question` and `answer`. Return other rows unchanged."""
    names = set(map(normalize_column_name, row))
    has_turns = isinstance(row.get("question"), list) and {"question_type", "year"} <= names
    if has_turns or {"Question Type", "Year"} <= row.keys():
        return _convert_chartqapro_row(row)
    if "query" in names and not names & {"question", "answer"}:
        return _rename_columns(row, query="question", label="answer")
    return row


def is_pew_chart(row: Row) -> bool:
    """Return whether a row is about one of ChartQA's Pew Research charts.

    The chart's name is ChartQA's `imgname`, or the `id` of a row whose `source` is `pew`.
    """
    name = row.get("imgname") or (row.get("id") if row.get("source") == "pew" else None)
    return bool(_PEW_CHART_NAME.fullmatch(str(name)))


def _rename_columns(row: Row, **new_names: str) -> Row:
    columns = {new_names.get(normalize_column_name(name), name): row[name] for name in row}
    return Row(columns, row.location)


def _convert_chartqapro_row(row: Row) -> Row:
    """Keep the last turn, which is the only one scored. Earlier turns become the `history`."""
    row = _rename_columns(row, question_type="question_type", paragraph="context", year="Year")
    questions, answers, year_flags = (
        _get_text_list(row, column) for column in ("question", "answer", "Year")
    )
    if any(flag.startswith("[") for flag in year_flags):
        raise row.make_error(
            "ChartQAPro's lists were saved as text. Save them as JSONL or Parquet."
        )
    history = []
    if row.get_text("question_type").lower() == "conversational":
        history = [list(turn) for turn in zip(questions[:-1], answers, strict=False)]
        year_flags = year_flags[-1:]
    del row["Year"]
    return row.with_columns(
        question=questions[-1],
        answer=answers[-1],
        context=(row.get_optional_text("context") or "").strip(),
        history=history,
        year_flags=[flag.upper() == "YES" for flag in year_flags],
    )


def _get_text_list(row: Row, column: str) -> list[str]:
    row.require_column(column)
    items: list[Any] = row[column] if isinstance(row[column], list) else [row[column]]
    if column != "Year" and (not items or items[-1] is None):
        raise row.make_error(f"`{column}` is empty.")
    return [str(item).strip() for item in items]
