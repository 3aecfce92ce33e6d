"""Locate the words that an LLM quotes from a response."""

import re
from collections.abc import Sequence

# Spacing, case, Markdown and punctuation may differ. Words, numbers and their signs may not.
_TOKEN = re.compile(r"(?:(?<![\w%)])-)?\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d_]+|[%<>=]")
_ELLIPSIS = re.compile(r"\.\.\.|\u2026")


def find_quote(quote: str, response: str) -> tuple[int, int] | None:
    """Return the span of `quote` in `response`, or None. An ellipsis stands for omitted words."""
    matches = list(_TOKEN.finditer(response))
    tokens = [match[0].casefold() for match in matches]
    first_index, next_index = None, 0
    for part in _ELLIPSIS.split(quote):
        if part_tokens := [token.casefold() for token in _TOKEN.findall(part)]:
            index = _find_sublist(tokens, part_tokens, next_index)
            if index is None:
                return None
            first_index = index if first_index is None else first_index
            next_index = index + len(part_tokens)
    if first_index is None:
        return None
    start, end = matches[first_index].start(), matches[next_index - 1].end()
    exact_start = response.find(quote, max(0, end - len(quote)), start + len(quote))
    return (exact_start, exact_start + len(quote)) if exact_start >= 0 else (start, end)


def _find_sublist(items: Sequence[str], sublist: Sequence[str], start: int) -> int | None:
    indices = range(start, len(items) - len(sublist) + 1)
    return next(
        (index for index in indices if items[index : index + len(sublist)] == sublist), None
    )
