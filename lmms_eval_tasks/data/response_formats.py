"""Convert responses in chat format, and lmms-eval's samples log, to a text `response` column."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lmms_eval_tasks.data.row import Row

_SAMPLES_LOG_NAME = re.compile(r"(?:.*_)?samples_(?P<task>\w+)")
_ROLE_BY_SPELLING = {"gpt": "assistant", "model": "assistant", "human": "user"}


def convert_chat_response(row: Row) -> Row:
    """Replace a `response` that is a message, a conversation or a chat completion by its text.

    A row without `response` takes it, and a missing `question`, from its `messages`.
    """
    if "response" not in row and isinstance(messages := row.get("messages"), list):
        questions = [message for message in messages if _get_role(message) == "user"]
        if questions and "question" not in row:
            row = row.with_columns(question=_get_message_text(questions[-1], row))
        row = row.with_columns(response=messages)
    response = row.get("response")
    if isinstance(response, Mapping) and isinstance(choices := response.get("choices"), list):
        if len(choices) != 1 or not isinstance(choices[0], Mapping):
            raise row.make_error(f"`response` must have one choice, got {len(choices)}.")
        response = choices[0].get("message")
        row = row.with_columns(response=response, finish_reason=choices[0].get("finish_reason"))
    if isinstance(response, list) and response and all(map(_get_role, response)):
        response = response[-1]
    if not (role := _get_role(response)):
        return row
    if role != "assistant":
        raise row.make_error(f"the last message must be the assistant's, got the role {role!r}.")
    return row.with_columns(response=_get_message_text(response, row))


def is_samples_log(rows: Sequence[Row]) -> bool:
    """Return whether `rows` are the lines that `lmms-eval --log_samples` writes."""
    return all({"doc_id", "filtered_resps"} <= row.keys() and "response" not in row for row in rows)


def parse_log_task_name(path: Path) -> str | None:
    """Return the task in the name of a samples log, such as `DATE_samples_mmmc.jsonl`."""
    match = _SAMPLES_LOG_NAME.fullmatch(path.stem)
    return match["task"] if match else None


def get_logged_response(log_row: Row) -> Any:
    """Return the response of a line of a samples log."""
    response = log_row["filtered_resps"]
    while isinstance(response, list) and len(response) == 1:
        [response] = response
    return response


def join_samples_log(log_rows: Sequence[Row], task_rows: Sequence[Row]) -> list[Row]:
    """Return the task's rows that a samples log has, in the task's order, with their responses.

    Raises:
        UserError: The log was made on other rows, or has a row twice.
    """
    row_by_index: dict[int, Row] = {}
    for log_row in log_rows:
        index = log_row["doc_id"]
        if not isinstance(index, int) or not 0 <= index < len(task_rows):
            raise log_row.make_error(
                f"`doc_id` must be below the task's {len(task_rows):,} rows, got {index!r}."
            )
        row = task_rows[index]
        is_same_row = str(log_row.get("target")) == str(row.get("answer")) and (
            str(row.get("question") or "") in str(log_row.get("input", row.get("question")))
        )
        if not is_same_row:
            raise log_row.make_error(
                f"`input` and `target` are not those of {row.location}. Use the task, and the "
                "FAITHFUL_*_DATA variable, with which the log was made."
            )
        if index in row_by_index:
            raise log_row.make_error(f"`doc_id` {index} occurs twice.")
        response = get_logged_response(log_row)
        row_by_index[index] = Row({**row, "response": response}, log_row.location)
    return [row_by_index[index] for index in sorted(row_by_index)]


def _get_role(message: Any) -> str | None:
    role = message.get("role", message.get("from")) if isinstance(message, Mapping) else None
    return _ROLE_BY_SPELLING.get(role, role) if isinstance(role, str) else None


def _get_message_text(message: Any, row: Row) -> str | None:
    """Return the text parts of a message, without its images and its separate reasoning."""
    content = message.get("content", message.get("value"))
    if content is None or isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise row.make_error(f"a message's content must be text or a list, got {content!r:.80}.")
    texts = (part.get("text") if isinstance(part, Mapping) else part for part in content)
    return "\n".join(text for text in texts if isinstance(text, str))
