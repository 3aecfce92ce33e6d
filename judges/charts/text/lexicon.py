"""The parser's vocabulary from phrases.toml, and the roles and senses that it assigns."""

import tomllib
from enum import StrEnum, auto
from importlib.resources import files
from typing import NamedTuple


class Role(StrEnum):
    """The function of a term in a sentence."""

    # Assigned by the tagger. A year or a name would be a label if the chart had it.
    LABEL = auto()
    YEAR = auto()
    DECADE = auto()
    NAME = auto()
    NUMBER = auto()
    WORD = auto()
    SIGN = auto()
    # Assigned by phrases.toml, which lists the phrases and senses of each.
    HIGHEST = auto()
    LOWEST = auto()
    ORDINAL = auto()
    CARDINAL = auto()
    RANK = auto()
    OPERATION = auto()
    MULTIPLE = auto()
    BOUND = auto()
    POSTFIX_BOUND = auto()
    COMPARATIVE = auto()
    TREND = auto()
    MANNER = auto()
    TIME = auto()
    HEDGE = auto()
    NEGATION = auto()
    PRONOUN = auto()
    QUANTIFIER = auto()
    COUNTED = auto()
    COLOR = auto()
    POSITION = auto()
    AXIS = auto()
    CHART_TYPE = auto()
    ASIDE = auto()
    LINK = auto()
    MARGIN = auto()
    EXCLUSION = auto()
    UNIT = auto()
    FILLER = auto()


class Sense(StrEnum):
    """The meaning of a term within its role. `NONE` is the only falsy member."""

    NONE = ""
    GENERIC = auto()  # a phrase of a role that needs no further distinction
    NUMERAL = auto()  # ORDINAL, CARDINAL, MULTIPLE: the value is in `numeral`
    # LABEL
    FULL_LABEL = auto()
    PARTIAL_LABEL = auto()
    # NAME, YEAR
    UNKNOWN_ENTITY = auto()  # in a position where only a label can be
    LABEL_PREFIX = auto()  # the word that all labels share, such as "Category"
    LABEL_LIKE = auto()  # built like the labels, such as "Category Z"
    SENTENCE_START = auto()  # may be capitalised only because it starts the sentence
    # HIGHEST, LOWEST
    SIZE = auto()
    PEAK = auto()
    # RANK
    POSITION = auto()
    NEXT = auto()  # also TIME
    APPROXIMATE = auto()
    DESCENDING = auto()
    ASCENDING = auto()
    # OPERATION
    DIFFERENCE = auto()
    CHANGE = auto()  # a percent change: inferred from context, so no phrase has it
    SUM = auto()
    MEAN = auto()
    MEDIAN = auto()
    RATIO = auto()
    OTHER = auto()
    # BOUND, POSTFIX_BOUND, COMPARATIVE, HEDGE
    ABOVE = auto()
    BELOW = auto()
    EQUAL = auto()
    SIMILAR = auto()
    UNEQUAL = auto()
    AT_LEAST = auto()
    AT_MOST = auto()
    ABOUT = auto()
    # TREND
    UP = auto()
    DOWN = auto()
    FLAT = auto()
    MIXED = auto()
    # MANNER
    STEADY = auto()
    STRICT = auto()
    OVERALL = auto()
    PARTIAL = auto()
    # TIME
    PREVIOUS = auto()
    START = auto()
    END = auto()
    UNIT = auto()
    # NEGATION
    NOT = auto()
    # PRONOUN
    ONE = auto()
    SEVERAL = auto()
    # QUANTIFIER
    EVERY = auto()
    ALL_OTHERS = auto()
    SOME = auto()
    # COUNTED
    VALUES = auto()
    CATEGORIES = auto()
    SERIES = auto()
    # CHART_TYPE
    BAR = auto()
    LINE = auto()
    PIE = auto()
    AREA = auto()
    SCATTER = auto()
    # ASIDE
    PLAN = auto()
    DISCLAIMER = auto()
    COMMAND = auto()
    RESUME = auto()
    SUPPOSITION = auto()
    ANSWER = auto()
    SPECULATION = auto()
    # LINK
    COPULA = auto()
    CONJUNCTION = auto()
    CONTRAST = auto()
    RELATIVE = auto()
    THAN = auto()
    RESPECTIVELY = auto()
    SHOWS = auto()
    # UNIT
    LOSS = auto()
    PROFIT = auto()


class Tag(NamedTuple):
    """A phrase's role and sense. `numeral` is the value of a number word: "0.5" for "half"."""

    role: Role
    sense: Sense = Sense.NONE
    numeral: str = ""


def _split_phrases(phrases: str) -> list[str]:
    return [phrase.strip() for phrase in phrases.split("|")]


def _parse_tag(role: str, key: str) -> Tag:
    return Tag(Role(role), Sense.NUMERAL, key) if key[0].isdigit() else Tag(Role(role), Sense(key))


_LEXICON = tomllib.loads(files("judges.charts").joinpath("phrases.toml").read_text("utf-8"))

WORD_ALIASES = {
    word: group[0] for group in map(_split_phrases, _LEXICON["word_aliases"]) for word in group
}
LABEL_ALIASES = [_split_phrases(group) for group in _LEXICON["label_aliases"]]
MEASURES = [_split_phrases(group) for group in _LEXICON["measures"]]
AGGREGATES = frozenset(_split_phrases(_LEXICON["aggregates"]))
CUES = {name: frozenset(_split_phrases(words)) for name, words in _LEXICON["cues"].items()}
PHRASE_TAGS = {
    phrase: _parse_tag(role, key)
    for role, senses in _LEXICON["roles"].items()
    for key, phrases in senses.items()
    for phrase in _split_phrases(phrases)
}


def get_role(phrase: str) -> Role | None:
    """Return the role of the lower-case `phrase`, or None if it is not in the lexicon."""
    tag = PHRASE_TAGS.get(phrase)
    return tag.role if tag else None
