"""A model's response, and the rules that tell a failed generation from an answer."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum
from typing import Any

from faithful_core.errors import exceeds_failure_budget
from faithful_core.reasoning import (
    contains_reasoning,
    find_missing_opening_delimiter,
    has_unclosed_reasoning,
    strip_reasoning,
)

# What lmms-eval's backends return in place of a response, and so what its sample logs hold.
_BACKEND_ERROR_PREFIXES = (
    "[LMMS_EVAL_REQUEST_FAILED",
    "[LMMS_EVAL_BUDGET_EXCEEDED",
    "[GENERATION_FAILED]",
    "[ERROR] ",
    "[SAFETY_BLOCKED:",
    'Error: can only concatenate str (not "NoneType")',
)
# How data frames and spreadsheets write a missing value. "None" and "N/A" are possible answers.
_MISSING_VALUE_MARKERS = ("", "nan", "<na>", "#n/a")


class FinishReason(StrEnum):
    """Why generation ended."""

    STOP = "stop"
    LENGTH = "length"
    CONTENT_FILTER = "content_filter"
    ERROR = "error"


_PROVIDER_FINISH_REASONS = {
    FinishReason.STOP: ("end_turn", "stop_sequence", "eos", "eos_token", "complete"),
    FinishReason.LENGTH: ("max_tokens", "model_length", "context", "model_context_window_exceeded"),
    FinishReason.CONTENT_FILTER: (
        *("refusal", "safety", "image_safety", "recitation", "blocklist", "prohibited_content"),
        "spii",
    ),
    FinishReason.ERROR: ("abort", "insufficient_system_resource"),
}


def parse_finish_reason(value: object) -> FinishReason | None:
    """Convert a provider's finish reason, in any letter case. Return None for an unknown one."""
    name = str(value.value if isinstance(value, Enum) else value).strip().lower()
    for finish_reason, provider_names in _PROVIDER_FINISH_REASONS.items():
        if name == finish_reason or name in provider_names:
            return finish_reason
    return None


class GenerationFailure(Enum):
    """Why a response cannot be judged, and what the user can change."""

    REQUEST_FAILED = (
        "the backend returned an error or no response",
        "Check the backend's address, API key, model name and timeout, and generate again.",
    )
    EMPTY_RESPONSE = (
        "the response is empty or NaN, which is how several backends report a failed request",
        "Check the backend's log and generate again, with a larger `max_reasoning_tokens` if the "
        "model reasons. If it did end these responses itself, score them with `stop` in a "
        "`finish_reason` column.",
    )
    UNFINISHED_REASONING = (
        "generation ended during reasoning, or before any text of the answer",
        "Raise the budget with `--gen_kwargs max_reasoning_tokens=N`, or disable thinking, as with "
        "`enable_thinking=False` (hf_vlm) or `enable_thinking_kwarg=False` (openai) in "
        "--model_args.",
    )
    POSSIBLE_REASONING = (
        "no response ended before the token limit, so the text may be unfinished reasoning",
        "If the model reasons, raise `--gen_kwargs max_reasoning_tokens=N` and the server's "
        "context length. If it does not, pass `--gen_kwargs max_reasoning_tokens=0`.",
    )
    CONTENT_FILTERED = (
        "the provider's content filter blocked the response",
        "Use a deployment whose content filter accepts these rows.",
    )

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause = cause
        self.remedy = remedy


@dataclass(frozen=True)
class Response:
    """What a model generated for one row.

    Attributes:
        text: The generated text, with any reasoning. None if the request failed.
        finish_reason: Why generation ended, or None if the backend does not report it.
        error: Why the request failed, or why `text` may not be an answer.
    """

    text: str | None
    finish_reason: FinishReason | None = None
    error: str | None = None

    @classmethod
    def from_sample(cls, sample: Mapping[str, Any]) -> "Response":
        """Read the columns that `to_columns` writes. Each of them may be absent."""
        text, error = sample.get("response"), sample.get("generation_error")
        return cls(
            None if text is None else str(text),
            parse_finish_reason(sample.get("finish_reason")),
            str(error) if error else None,
        )

    def to_columns(self) -> dict[str, str | None]:
        """Return the columns that record this response in a sample."""
        finish_reason = self.finish_reason and str(self.finish_reason)
        columns = {"response": self.text, "finish_reason": finish_reason}
        return {**columns, "generation_error": self.error} if self.error else columns

    def find_failure(self) -> GenerationFailure | None:
        """Return why this response cannot be judged, or None if it can.

        An answer that was truncated at the token limit can be judged. So can any text, even an
        empty one, if the model is known to have ended it outside its reasoning.
        """
        text, finish_reason = self.text, self.finish_reason
        if finish_reason == FinishReason.CONTENT_FILTER:
            return GenerationFailure.CONTENT_FILTERED
        if text is None or finish_reason == FinishReason.ERROR:
            return GenerationFailure.REQUEST_FAILED
        if self.error:
            is_truncated = finish_reason == FinishReason.LENGTH
            return (
                GenerationFailure.POSSIBLE_REASONING
                if is_truncated
                else GenerationFailure.REQUEST_FAILED
            )
        if has_unclosed_reasoning(text) and not strip_reasoning(text):
            return GenerationFailure.UNFINISHED_REASONING
        if finish_reason == FinishReason.STOP:
            return None
        if not strip_reasoning(text) and (finish_reason or contains_reasoning(text)):
            return GenerationFailure.UNFINISHED_REASONING
        if finish_reason is None and is_backend_error(text):
            return GenerationFailure.REQUEST_FAILED
        if finish_reason is None and strip_reasoning(text).lower() in _MISSING_VALUE_MARKERS:
            return GenerationFailure.EMPTY_RESPONSE
        return None


def find_generation_failure(sample: Mapping[str, Any]) -> GenerationFailure | None:
    """Return why the response of `sample` cannot be judged, or None if it can."""
    return Response.from_sample(sample).find_failure()


def is_backend_error(text: str) -> bool:
    """Return whether `text` is an error message that a backend returned as the response."""
    return text.startswith(_BACKEND_ERROR_PREFIXES)


def mark_unfinished_reasoning(responses: Sequence[Response]) -> list[Response]:
    """Prepend the opening delimiter to each response that ended in reasoning the prompt opened.

    Such a response has no delimiter, so only the other `responses` of the same model identify it:
    the complete ones close a block that they did not open. Without a finish reason, a response
    counts as truncated unless it is much shorter than those.
    """
    texts = [response.text or "" for response in responses]
    openings = [find_missing_opening_delimiter(text) for text in texts]
    closed_lengths = [len(text) for text, opening in zip(texts, openings, strict=True) if opening]
    untruncated_count = sum(
        bool(response.text) and response.finish_reason != FinishReason.LENGTH
        for response in responses
    )
    # A few closing delimiters among many plain answers are sampling noise.
    if not exceeds_failure_budget(len(closed_lengths), untruncated_count):
        return list(responses)
    [(opening, _)] = Counter(filter(None, openings)).most_common(1)
    min_truncated_length = statistics.median(closed_lengths) / 2

    def is_unfinished(response: Response, text: str) -> bool:
        if not text or contains_reasoning(text) or is_backend_error(text):
            return False
        if response.finish_reason is None:
            return len(text) >= min_truncated_length
        return response.finish_reason == FinishReason.LENGTH

    return [
        replace(response, text=opening + text, error=None)
        if is_unfinished(response, text)
        else response
        for response, text in zip(responses, texts, strict=True)
    ]
