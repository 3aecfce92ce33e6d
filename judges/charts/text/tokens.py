"""Tokenize text into words, numbers and symbols with offsets, normalizing Markdown and LaTeX."""

import re
import unicodedata
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

import snowballstemmer

from judges.charts.text.lexicon import WORD_ALIASES
from judges.charts.text.numbers import NUMBER, Number, parse_number_match

_WRAPPER = re.compile(r"(\\(?:text\w{0,2}|math\w{2}|boxed|operatorname)\{)([^{}]{0,200})\}")
_MARKUP = re.compile(
    r"\*\*|__|`|\$\$|\\(?:left|right|q?quad|[][(),;! \\]|(?=[%$&]))|&(?==)|</?\w{1,9}>"
)
_TOKEN = re.compile(
    rf"""(?P<short_year>(?<!\d)['\u2019]\d\d(?![\w'\u2019%]|[-.,]\d))
    |(?P<word>\d{{1,3}}(?:st|nd|rd|th)\b|\d{{3}}0'?s\b|(?:[A-Za-z]\.){{2,4}}|U\.[SK]\b
        |[^\W\d_]+(?:['\u2019](?:t|ll|m)\b)?|(?<=[Ll]et)['\u2019]s\b)(?P<owner>['\u2019]s\b)?
    |(?P<number>{NUMBER})
    |\\[a-zA-Z]+|\S""",
    re.VERBOSE,
)
_CANONICAL_SYMBOLS = {
    **dict.fromkeys(["\\times", "\\cdot", "\u00d7", "·"], "*"),
    **dict.fromkeys(["\\div", "÷"], "/"),
    **dict.fromkeys(["\\approx", "≈", "\\simeq"], "="),
    **dict.fromkeys(["\\lvert", "\\rvert", "\\vert"], "|"),
    **dict.fromkeys("\u2212\u2013\u2014", "-"),
    **dict.fromkeys("'“”\u2018\u2019", '"'),
    **dict.fromkeys(["\\frac", "\\dfrac", "\\tfrac"], "\\frac"),
    **{"[": "(", "]": ")", "\\gt": ">", "\\lt": "<", "\\geq": "≥", "\\leq": "≤"},
}


class Token(NamedTuple):
    """A lower-case `word` and its offsets. Its variants share a `key`; a symbol's key is empty."""

    word: str
    key: str
    start: int
    end: int
    number: Number | None = None


def mask_markup(text: str) -> str:
    """Replace formatting markup with spaces, which preserves all character offsets."""
    text = _WRAPPER.sub(lambda match: f"{' ' * len(match[1])}{match[2]} ", text)
    return _MARKUP.sub(lambda match: " " * len(match[0]), text)


def tokenize(text: str, start: int = 0, end: int | None = None) -> list[Token]:
    """Return the tokens of `text[start:end]`, with offsets into `text`."""
    tokens = []
    for match in _TOKEN.finditer(text, start, len(text) if end is None else end):
        if word_text := match["word"]:
            word, key = _normalize_word(word_text)
            if word == "let" and match["owner"]:
                word = "let's"
            tokens.append(Token(word, key, match.start(), match.end()))
            continue
        surface, span = match[0], match.span()
        if match["number"]:
            number = parse_number_match(match)
            key = f"{abs(number.value):.12g}{'%' * number.percent}"
            tokens.append(Token(surface, key, *span, number))
        elif match["short_year"]:
            year = 1900 + int(surface[1:]) + 100 * (surface[1:] < "50")
            tokens.append(Token(str(year), str(year), *span, Number(year)))
        elif surface == "+" and _ends_open_range(text, span[0]):
            tokens.append(Token("and over", "+", *span))
        else:
            tokens.append(Token(_CANONICAL_SYMBOLS.get(surface, surface), "", *span))
    has_fraction = "frac" in text[start:end] and any(t.word == "\\frac" for t in tokens)
    return _expand_fractions(tokens) if has_fraction else tokens


def is_year(token: Token) -> bool:
    """Return whether `token` is a four-digit integer from 1700 to 2100."""
    return len(token.word) == 4 and token.word.isdecimal() and 1700 <= int(token.word) <= 2100


@lru_cache(maxsize=65_536)
def _normalize_word(surface: str) -> tuple[str, str]:
    word = surface.casefold().replace("\u2019", "'").replace(".", "")
    decomposed = unicodedata.normalize("NFKD", word)
    unaccented = word if word.isascii() else "".join(filterfalse(unicodedata.combining, decomposed))
    unaccented = WORD_ALIASES.get(unaccented, unaccented) or word
    return word, snowballstemmer.stemmer("english").stemWord(unaccented) if len(
        unaccented
    ) < 30 else unaccented


def _ends_open_range(text: str, plus_index: int) -> bool:
    """Return whether the plus sign is that of "65+", and not that of "65+3" or "65+ 3"."""
    return (
        text[plus_index - 1 : plus_index].isdigit()
        and not text[plus_index + 1 : plus_index + 3].strip()[:1].isdigit()
    )


def _expand_fractions(tokens: list[Token]) -> list[Token]:
    r"""Rewrite `\frac{a}{b}` as `((a)/(b))`."""
    expanded: list[Token] = []
    closers: list[str] = []
    next_closer = ")"
    for token in tokens:
        if token.word == "\\frac":
            symbols, next_closer = "(", ")/"
        elif token.word == "{":
            closers.append(next_closer)
            symbols, next_closer = "(", ")"
        elif token.word == "}" and closers:
            symbols = closers.pop()
            next_closer = "))" if symbols == ")/" else ")"
        else:
            expanded.append(token)
            continue
        expanded += [token._replace(word=symbol) for symbol in symbols]
    return expanded


def remove_possessive(text: str) -> str:
    """Remove a trailing "'s" from `text`."""
    return text.removesuffix("'s").removesuffix("\u2019s")
