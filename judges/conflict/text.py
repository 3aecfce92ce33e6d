"""Normalize a response, and split it into words, sentences and windows."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

_MAX_SENTENCE_CHARACTERS = 350
_WORD = re.compile(r"[^\W_]+")
_LINE_MARKUP = re.compile(r"^\s*(?:#{1,6}|>|[-*+\u2022]|\d{1,2}[.)])\s+(?=\S)")
_INLINE_MARKUP = re.compile(r"[*`\ufffd]+|(?<!\w)_+|(?<!_)_+(?!\w)|</?\w+>|-{3,}")
_SENTENCE_END = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][\"')]))(?<!\b[a-z]\.[a-z]\.)(?<!\bvs\.) ")
# Square brackets become parentheses, so that no text is tokenized as "[SEP]" or "[CLS]".
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011[]", "''\"\"--()")
_NEGATIVE_ANSWER = re.compile(
    r"(?:(?:there|it) (?:is|are|s) )?(?:no|not|none|nothing|nobody|noone|nowhere|zero|0)\b(?! \d)"
)


def normalize_text(text: str) -> str:
    """Return `text` on one line, in NFKC form, with ASCII quotes and without inline Markdown."""
    text = unicodedata.normalize("NFKC", text).encode(errors="ignore").decode()
    return " ".join(_INLINE_MARKUP.sub("", text.translate(_PUNCTUATION)).split())


def split_words(text: str) -> list[str]:
    """Return the lowercase alphanumeric tokens of `text`."""
    return _WORD.findall(text.casefold())


def split_sentences(text: str) -> list[str]:
    """Return the normalized sentences of `text`. Long ones are wrapped, not truncated.

    The tokenizer drops line breaks, so each line but the last gets a period if it has none.
    """
    lines = [normalize_text(_LINE_MARKUP.sub("", line)) for line in text.splitlines()]
    lines = [line for line in lines if _WORD.search(line)]
    lines[:-1] = [f"{line}." if line[-1].isalnum() else line for line in lines[:-1]]
    return [
        part
        for line in lines
        for sentence in _SENTENCE_END.split(line)
        for part in textwrap.wrap(sentence, _MAX_SENTENCE_CHARACTERS)
    ]


def remove_leading_statements(question: str) -> str:
    """Return `question` from its first sentence with a question mark, or all of it if none has."""
    sentences = split_sentences(question)
    start = next((index for index, text in enumerate(sentences) if "?" in text), 0)
    return " ".join(sentences[start:])


def split_windows(sentences: Sequence[str], max_characters: int) -> list[list[str]]:
    """Group consecutive `sentences` so that each group, joined, has at most `max_characters`."""
    windows: list[list[str]] = []
    for sentence in sentences:
        if not windows or len(" ".join([*windows[-1], sentence])) > max_characters:
            windows.append([])
        windows[-1].append(sentence)
    return windows


def is_repetitive(text: str) -> bool:
    """Return whether at least half of the word trigrams of `text` are repeats."""
    words = split_words(text)
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return bool(trigrams) and (len(set(trigrams)) <= len(trigrams) / 2 or len(set(words)) == 1)


def is_negative_answer(reference: str) -> bool:
    """Return whether `reference` starts with a negative, as "None." and "No, it is shut." do."""
    return _NEGATIVE_ANSWER.match(" ".join(split_words(reference))) is not None
