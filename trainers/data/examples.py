"""Convert a row, in our columns or in one of trl's formats, to training examples."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lmms_eval_tasks.benchmark import Benchmark
from lmms_eval_tasks.data.row import Row

MAX_TEXT_CHARACTERS = 100_000

Message = dict[str, Any]
"""A `role` and a `content` list of parts. An image part holds the path of its file."""

PromptFormatter = Callable[[Row], str]
"""Returns the text that the model receives for a row's question."""


@dataclass(frozen=True)
class Example:
    """A conversation prefix with its responses: one for SFT, two for DPO and none for RL."""

    row: Row
    messages: Sequence[Message]
    responses: tuple[str, ...]
    weight: float

    @property
    def images(self) -> tuple[str, ...]:
        """The paths of the conversation's images."""
        return tuple(part["image"] for part in _iterate_parts(self.messages, "image"))

    @property
    def question(self) -> str:
        """The row's question without the task's prompt, or else the text of the last message."""
        return self.row.get_optional_text("question") or _join_text(self.messages[-1:])


def build_sft_examples(row: Row, format_prompt: PromptFormatter) -> list[Example]:
    """Return one example for each assistant response in `row`."""
    if row.get("messages"):
        messages = _attach_images(row, _parse_messages(row, "messages"))
        examples = [
            _create_example(row, messages[:index], _join_text([message]))
            for index, message in enumerate(messages)
            if message["role"] == "assistant"
        ]
        if not examples:
            raise row.make_error("`messages` has no assistant message.")
        return examples
    column = next((name for name in ("completion", "explanation") if row.get(name)), "answer")
    return [_create_example(row, _build_prompt(row, format_prompt), _get_response(row, column))]


def build_preference_examples(row: Row, format_prompt: PromptFormatter) -> list[Example]:
    """Return the DPO example of `row`, whose responses are `chosen` and then `rejected`."""
    chosen, rejected = _get_response(row, "chosen"), _get_response(row, "rejected")
    if chosen.strip() == rejected.strip():
        raise row.make_error("`chosen` and `rejected` are the same text.")
    if isinstance(row["chosen"], list) and len(row["chosen"]) > 1:  # Both include the prompt.
        shared_messages = _parse_messages(row, "chosen")[:-1]
        if shared_messages != _parse_messages(row, "rejected")[:-1]:
            raise row.make_error("`chosen` and `rejected` must differ only in their last message.")
        prefix = _parse_messages(row, "prompt") if isinstance(row.get("prompt"), list) else []
        messages = _attach_images(row, prefix + shared_messages)
    else:
        messages = _build_prompt(row, format_prompt)
    return [_create_example(row, messages, chosen, rejected)]


def build_prompt_examples(row: Row, format_prompt: PromptFormatter) -> list[Example]:
    """Return the prompt of `row`. If the row is a conversation, its last response is `answer`."""
    if row.get("messages") or row.get("completion"):
        last = build_sft_examples(row, format_prompt)[-1]
    elif row.get("chosen") and not (row.get("question") or row.get("prompt")):
        [last] = build_preference_examples(row, format_prompt)
    else:
        return [_create_example(row, _build_prompt(row, format_prompt))]
    row_with_answer = Row({"answer": last.responses[0], **row}, row.location)
    return [_create_example(row_with_answer, last.messages)]


def get_reference_response(example: Example) -> str:
    """Return the response that SFT would learn for a prompt: its `explanation`, or its `answer`."""
    return _get_response(example.row, "explanation" if example.row.get("explanation") else "answer")


def build_benchmark_rows(benchmark: Benchmark, examples: Sequence[Example]) -> list[Row]:
    """Return the validated row that `benchmark` judges for each example."""
    return benchmark.validate_rows(
        [
            Row(
                {**benchmark.training_defaults, **example.row, "question": example.question},
                example.row.location,
            )
            for example in examples
        ]
    )


def _create_example(row: Row, messages: Sequence[Message], *responses: str) -> Example:
    if not messages or messages[-1]["role"] == "assistant":
        raise row.make_error("each assistant message must follow a user message.")
    if not all(response.strip() for response in responses):
        raise row.make_error("an assistant message is empty.")
    if max(map(len, (_join_text(messages), *responses))) > MAX_TEXT_CHARACTERS:
        raise row.make_error(f"a prompt or response has over {MAX_TEXT_CHARACTERS:,} characters.")
    return Example(row, messages, responses, _parse_weight(row))


def _parse_weight(row: Row) -> float:
    text = (row.get_optional_text("weight") or "").strip() or "1"
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise row.make_error(f"`weight` must be a non-negative number such as 1.5, got {text!r}.")
    return weight


def _build_prompt(row: Row, format_prompt: PromptFormatter) -> list[Message]:
    if isinstance(row.get("prompt"), list):
        return _attach_images(row, _parse_messages(row, "prompt"))
    if row.get("prompt") and not row.get("question"):
        text = row.get_text("prompt")
    else:
        text = format_prompt(row.with_columns(question=row.get_text("question")))
    if not row.get("images"):
        row.get_text("image")  # Raises if the column is missing or empty.
    return _attach_images(row, [{"role": "user", "content": [{"type": "text", "text": text}]}])


def _get_response(row: Row, column: str) -> str:
    if not isinstance(row.get(column), list):
        return row.get_text(column)
    messages = _parse_messages(row, column)
    if messages[-1]["role"] != "assistant" or (column == "completion" and len(messages) > 1):
        expected = "be one" if column == "completion" else "end with an"
        raise row.make_error(f"`{column}` must {expected} assistant message.")
    return _join_text(messages[-1:])


def _parse_messages(row: Row, column: str) -> list[Message]:
    messages = row[column]
    if not isinstance(messages, list) or not messages:
        raise row.make_error(f"`{column}` must be a list of messages.")
    return [_parse_message(row, column, message) for message in messages]


def _parse_message(row: Row, column: str, message: Any) -> Message:
    if not isinstance(message, Mapping) or not isinstance(message.get("content"), str | list):
        raise row.make_error(f"each message of `{column}` needs a `role` and a `content`.")
    role, content = str(message.get("role")).lower(), message["content"]
    if role not in ("system", "user", "assistant"):
        raise row.make_error(
            f"a role in `{column}` must be system, user or assistant, got {role!r}."
        )
    parts = []
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        part_type = part.get("type") if isinstance(part, Mapping) else None
        if part_type == "text" and isinstance(part.get("text"), str):
            parts.append({"type": "text", "text": part["text"]})
        elif part_type == "image" and role != "assistant":
            parts.append({"type": "image"})
        else:
            raise row.make_error(f"`{column}` has a part that is neither text nor a user's image.")
    return {"role": role, "content": parts}


def _attach_images(row: Row, messages: list[Message]) -> list[Message]:
    """Put the row's image paths into the image parts of `messages`, in place.

    If there are no image parts, the images are inserted at the start of the first user message.
    """
    images = row.get("images") or ([row["image"]] if row.get("image") else [])
    if not isinstance(images, list):
        raise row.make_error("`images` must be a list. For one path, name the column `image`.")
    first_user_message = next((message for message in messages if message["role"] == "user"), None)
    if first_user_message and not any(_iterate_parts(messages, "image")):
        first_user_message["content"][:0] = [{"type": "image"} for _ in images]
    image_parts = list(_iterate_parts(messages, "image"))
    if len(image_parts) != len(images):
        raise row.make_error(
            f"the messages have {len(image_parts)} image parts, but `images` has {len(images)}."
        )
    for part, image in zip(image_parts, images, strict=True):
        part["image"] = str(image)
    return messages


def _iterate_parts(messages: Sequence[Message], part_type: str) -> Iterator[dict[str, Any]]:
    return (
        part for message in messages for part in message["content"] if part["type"] == part_type
    )


def _join_text(messages: Sequence[Message]) -> str:
    return "".join(part["text"] for part in _iterate_parts(messages, "text"))
