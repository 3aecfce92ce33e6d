"""Split a response into sentences. A list item, a heading or a table row is also a sentence."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from judges.charts.text.lexicon import CUES
from judges.charts.text.tokens import Token, tokenize

# Bounds the running time: extractors may examine each pair of a sentence's terms.
MAX_SENTENCE_TOKENS = 200

_LINE = re.compile(r"[^\n]+(?:\n[ \t]{0,40}[=≈+][ ][^\n]*(?<=[\d%}) ]))*")
_MARKER = re.compile(
    r"[ \t]*(?:(?P<heading>#{1,6} )|(?P<row>\|(?![^|\n]{1,80}\|[ ]{0,9}=))|(?P<bullet>[-*•+] )?[ ]*"
    r"(?:(?P<position>\d{1,2})[.)](?= |$)|(?i:step) \d{1,2}[.:)]?)?)"
)

Layout = Literal["prose", "heading", "item", "row"]


class Sentence(NamedTuple):
    """A sentence's tokens and layout. `list_position` is its number in a numbered list."""

    tokens: list[Token]
    layout: Layout
    list_position: int | None = None


def split_sentences(text: str, dotted_labels: str) -> Iterator[Sentence]:
    """Yield the sentences of `text`.

    A period within one of `dotted_labels`, such as "Dwight D. Eisenhower", ends no sentence.
    """
    for line in _LINE.finditer(text):
        marker = _MARKER.match(text, *line.span())
        assert marker  # the pattern matches the empty string
        layout: Layout = "item" if marker["bullet"] or marker["position"] else "prose"
        layout = "heading" if marker["heading"] else "row" if marker["row"] else layout
        layout = "row" if line[0].count(" | ") > 1 else layout
        list_position = int(marker["position"]) if marker["position"] else None
        tokens = tokenize(text, marker.end(), line.end())
        start = 0
        for index in range(len(tokens)):
            is_last = index + 1 == len(tokens) or index + 1 - start == MAX_SENTENCE_TOKENS
            if is_last or _ends_sentence(tokens, index, text, dotted_labels):
                yield Sentence(tokens[start : index + 1], layout, list_position)
                start, layout, list_position = index + 1, "prose", None


def _ends_sentence(tokens: list[Token], index: int, text: str, dotted_labels: str) -> bool:
    token, following = tokens[index], tokens[index + 1]
    if token.end == following.start and token.word != "。":
        return False
    if token.word == '"' and index and tokens[index - 1].word == ".":
        return True
    if token.word not in (".", "!", "?", "。"):
        # "... in the U.S. The next ..."
        starts_sentence = text[following.start : following.end] in (
            "The",
            "This",
            "It",
            "I",
            "In",
            "To",
        )
        return starts_sentence and text[token.end - 1] == "."
    before = tokens[index - 1]
    if before.word in CUES["abbreviations"] or (
        before.word in CUES["month_abbreviations"] and not text[following.start].isupper()
    ):
        return False
    return text[before.start : following.end] not in dotted_labels
