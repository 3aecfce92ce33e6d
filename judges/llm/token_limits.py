"""Size a reply's token cap and Ollama's context, and detect a truncated prompt."""

import re
from collections.abc import Sequence

from judges.llm.request import Message

REASONING_TOKENS = 16_384
"""Added to the cap of a model that reasons, as the cap counts its reasoning too."""

_MIN_REPLY_TOKENS = 1_024
_TOKENS_PER_IMAGE = 4_096
_MIN_CONTEXT_LENGTH = 4_096
_MAX_CONTEXT_LENGTH = 32_768  # more may not fit in the server's memory
_MIN_TRUNCATED_TOKENS = 1_024
_CONTEXT_BOUNDARY_TOKENS = 8
_ESTIMATE_MARGIN = 0.9
# Common tokenizers merge no tokens across these pieces, so their count is a lower bound.
_PRETOKEN = re.compile(r"[^\w\s]?[^\W\d]+|\d{1,3}|[^\w\s]+")


def compute_reply_token_cap(messages: Sequence[Message]) -> int:
    """Return a cap that a valid reply stays below: one token per character of the row, or more."""
    image_tokens = _TOKENS_PER_IMAGE * (not isinstance(messages[1]["content"], str))
    return _MIN_REPLY_TOKENS + len(_get_text(messages[1])) + image_tokens


def compute_ollama_context_length(messages: Sequence[Message]) -> int:
    """Return a power of two that holds the prompt, at one token per byte, and the reply."""
    prompt_bytes = sum(len(_get_text(message).encode(errors="replace")) for message in messages)
    token_count = prompt_bytes + compute_reply_token_cap(messages)
    return min(max(1 << (token_count - 1).bit_length(), _MIN_CONTEXT_LENGTH), _MAX_CONTEXT_LENGTH)


def is_prompt_truncated(
    messages: Sequence[Message], reported_count: int | None, *, is_ollama: bool
) -> bool:
    """Return whether the server's count of prompt tokens shows that it read only part of them.

    Other servers may report an inexact count, so theirs must also be at a usual context length.
    """
    if not reported_count:
        return False
    is_at_boundary = reported_count > _MIN_TRUNCATED_TOKENS - _CONTEXT_BOUNDARY_TOKENS and (
        (1 << (reported_count - 1).bit_length()) - reported_count < _CONTEXT_BOUNDARY_TOKENS
    )
    if not (is_ollama or is_at_boundary):
        return False
    if is_ollama and is_at_boundary and reported_count > _MIN_CONTEXT_LENGTH // 2:
        return True
    min_count = sum(len(_PRETOKEN.findall(_get_text(message))) for message in messages)
    return min_count > _MIN_TRUNCATED_TOKENS and reported_count < _ESTIMATE_MARGIN * min_count


def _get_text(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else str(content[-1]["text"])
