"""Separate a model's answer from its reasoning."""

from collections.abc import Iterable

THINK_DELIMITERS = ("<think>", "</think>")
"""The delimiters of Qwen, GLM, DeepSeek, InternVL, Kimi K2 and most other reasoning models."""

REASONING_DELIMITERS: tuple[tuple[str, str], ...] = (
    THINK_DELIMITERS,
    ("<thinking>", "</thinking>"),
    ("<analysis>", "</analysis>"),
    ("◁think▷", "◁/think▷"),  # Kimi-VL
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("[THINK]", "[/THINK]"),  # Mistral
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),  # gpt-oss
    ("<seed:think>", "</seed:think>"),  # Seed
    ("<mm:think>", "</mm:think>"),  # MiniMax
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("<|content_thinking|>", "<|content_text|>"),  # Inkling
)
"""The opening and closing delimiter of each supported reasoning format."""

DEFAULT_MAX_REASONING_TOKENS = 8192
"""The default of the generation setting `max_reasoning_tokens`."""

# The special tokens that enclose the answer in the formats above.
_ANSWER_DELIMITERS = (
    *("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>"),
    *("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    *("<|message_model|>", "<|end_message|>"),
    *("<|return|>", "<turn|>"),
)


def strip_reasoning(text: str) -> str:
    """Return the text outside reasoning blocks, without the delimiters of the answer."""
    text = remove_blocks(text, REASONING_DELIMITERS)
    for delimiter in _ANSWER_DELIMITERS:
        text = text.replace(delimiter, "")
    return text.strip()


def remove_blocks(text: str, delimiters: Iterable[tuple[str, str]]) -> str:
    """Remove the blocks within `delimiters`. An unclosed block extends to the end of `text`."""
    for opening, closing in delimiters:
        first, *blocks = text.split(opening)
        # A chat template may open the block in the prompt, so that `text` only closes it.
        first = first.rpartition(closing)[2]
        text = first + "".join(block.partition(closing)[2] for block in blocks)
    return text


def contains_reasoning(text: str) -> bool:
    """Return whether `text` has an opening or a closing reasoning delimiter."""
    return any(delimiter in text for pair in REASONING_DELIMITERS for delimiter in pair)


def has_unclosed_reasoning(text: str) -> bool:
    """Return whether `text` ends inside a reasoning block that it opened."""
    return any(
        text.rfind(opening) > text.rfind(closing) for opening, closing in REASONING_DELIMITERS
    )


def find_missing_opening_delimiter(text: str) -> str | None:
    """Return the opening delimiter of a block that `text` closes but does not open, if any."""
    for opening, closing in REASONING_DELIMITERS:
        if closing in text.partition(opening)[0]:
            return opening
    return None
