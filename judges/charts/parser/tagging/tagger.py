"""Tag a sentence's tokens as terms, by the longest label or lexicon phrase at each token."""

import re
from collections.abc import Sequence

from judges.charts.parser.tagging.dates import match_date
from judges.charts.parser.tagging.retagging import retag_terms
from judges.charts.parser.tagging.unknown_entities import mark_unknown_entities, merge_names
from judges.charts.parser.terms import COMPARISON_ROLES, EXTREME_ROLES, Term
from judges.charts.text.label_matching import LabelMatch, get_match_keys
from judges.charts.text.lexicon import CUES, PHRASE_TAGS, Role, Sense, Tag
from judges.charts.text.tokens import Token, is_year, remove_possessive, tokenize
from judges.charts.verification.table_index import TableIndex

_TAGS_BY_WORDS = {
    tuple(token.word for token in tokenize(phrase)): tag for phrase, tag in PHRASE_TAGS.items()
}
_PHRASE_PREFIXES = {words[:n] for words in _TAGS_BY_WORDS for n in range(1, len(words) + 1)}
# Roles that are dropped where the phrase is quoted from the title, and where it spells a label.
_OVERRIDDEN_BY_TITLE = frozenset(
    {Role.WORD, Role.NEGATION, Role.ASIDE, *EXTREME_ROLES, *COMPARISON_ROLES}
)
_OVERRIDDEN_BY_LABEL = frozenset({Role.COLOR, Role.COUNTED, Role.UNIT, *EXTREME_ROLES})
_DECADE = re.compile(r"\d{3}0'?s")
_ORDINAL = re.compile(r"([1-9]\d{1,2})(?:st|nd|rd|th)")
_WORD_TAG, _SIGN_TAG = Tag(Role.WORD), Tag(Role.SIGN)
_OPERATORS = frozenset("+*/=^")
_SKIPPED_AS_PREVIOUS_WORD = ("the", "a", "an", '"', "year")


def tag_tokens(tokens: Sequence[Token], text: str, table: TableIndex) -> list[Term]:
    """Return the terms of one sentence. `tokens` has offsets into `text`."""
    terms: list[Term] = []
    index, depth, previous_word, hedge = 0, 0, "", Sense.NONE
    while index < len(tokens):
        term, index = match_date(tokens, index, text, table) or _match_term(
            tokens, index, text, table, previous_word
        )
        depth = max(0, depth - (term.word == ")"))
        term.previous_word, term.hedge, term.depth = previous_word, hedge, depth
        depth += term.word == "("
        if term.role is Role.HEDGE:
            hedge = hedge or term.sense
        elif term.word not in _SKIPPED_AS_PREVIOUS_WORD and (previous_word, term.word) != (
            "non",
            "-",
        ):
            previous_word, hedge = term.word, Sense.NONE
        terms.append(term)
    terms = merge_names(retag_terms(terms, table), text, table)
    mark_unknown_entities(terms, table)
    return terms


def _match_term(
    tokens: Sequence[Token], start: int, text: str, table: TableIndex, previous_word: str
) -> tuple[Term, int]:
    """Return the term that starts at `tokens[start]`, and the index of the token after it."""
    token = tokens[start]
    (role, sense, numeral), end = _match_phrase(tokens, start)
    match = table.label_index.match_at(tokens, start) if token.key else None
    phrase_end = end if sense else start
    if match and _is_label(match, tokens, start, phrase_end, text, table, previous_word):
        role, end = Role.LABEL, match.end
        sense = Sense.FULL_LABEL if match.is_full else Sense.PARTIAL_LABEL
    elif (
        role in _OVERRIDDEN_BY_TITLE and _quotes_title(tokens, start, table) and not is_year(token)
    ):
        role, sense = Role.WORD, Sense.NONE
    elif token.number:
        role = Role.YEAR if _is_date(tokens, start, table, previous_word) else Role.NUMBER
    elif _DECADE.fullmatch(token.word):
        role = Role.DECADE
    elif role is Role.WORD and (ordinal := _ORDINAL.fullmatch(token.word)):
        role, sense, numeral = Role.ORDINAL, Sense.NUMERAL, ordinal[1]
    stop = tokens[end - 1].end
    if (
        role is Role.LABEL
        and text.count("(", token.start, stop) > text.count(")", token.start, stop)
        and _get_word(tokens, end) == ")"
    ):
        stop, end = tokens[end].end, end + 1
    word = token.word if end == start + 1 else " ".join(t.word for t in tokens[start:end])
    term = Term(role, sense, text[token.start : stop], word, token.start, stop, numeral)
    if role is Role.LABEL and match:
        term.labels, term.text = table.prefer_series(match.labels), remove_possessive(term.text)
        if (
            previous_word == "between"
            and token.number
            and len(match.labels) == 1
            and " and " in word
        ):
            term.text = table.axes[term.axis][min(match.labels)[1]]  # "25 to 29 years"
    elif role in (Role.OPERATION, Role.MANNER, Role.QUANTIFIER):
        term.shadowed_labels = table.label_index.find_by_first_key(token.key)
    elif role is Role.NUMBER:
        term.number, term.text = token.number, " ".join(term.text.split()).replace(" %", "%")
    return term, end


def _quotes_title(tokens: Sequence[Token], index: int, table: TableIndex) -> bool:
    """Return whether a token and its neighbours are from the title: "a minimum proficiency"."""
    if tokens[index].key not in table.topic_keys:
        return False
    before = [token.key for token in tokens[max(0, index - 2) : index] if token.key][-1:]
    after = [token.key for token in tokens[index + 1 : index + 3] if token.key][:1]
    return (*before, tokens[index].key, *after) in table.heading_trigrams


def _match_phrase(tokens: Sequence[Token], start: int) -> tuple[Tag, int]:
    """Return the tag and end index of the longest phrase at `start`, or of a plain word or sign."""
    longest = _WORD_TAG if tokens[start].key else _SIGN_TAG, start + 1
    words: tuple[str, ...] = ()
    for index in range(start, len(tokens)):
        if words and tokens[index].word == "-":
            continue
        words += (tokens[index].word,)
        if words not in _PHRASE_PREFIXES:
            break
        if words in _TAGS_BY_WORDS:
            longest = _TAGS_BY_WORDS[words], index + 1
    return longest


def _get_word(tokens: Sequence[Token], index: int) -> str:
    return tokens[index].word if 0 <= index < len(tokens) else ""


def _is_label(
    match: LabelMatch,
    tokens: Sequence[Token],
    start: int,
    phrase_end: int,
    text: str,
    table: TableIndex,
    previous_word: str,
) -> bool:
    """Return whether words that spell a label refer to it. "Total", "No" and "5" often do not."""
    span = tokens[start : match.end]
    before, after = _get_word(tokens, start - 1), _get_word(tokens, match.end)
    if before == '"' and after in ('"', ".", ",", "*"):
        return True
    if all(token.number or not token.key for token in span):
        if _is_operand(tokens, start, match.end):
            return False
        if len(span) > 1:
            return True
        if is_year(span[0]):
            return _is_date(tokens, start, table, previous_word)
        axis_name = get_match_keys(table.evidence.category_axis)
        return match.is_full and (
            (start > 0 and tokens[start - 1].key in axis_name)
            or previous_word in CUES["before_label"]
            or (not start and after == ":")
        )
    surface = text[span[0].start : span[-1].end]
    if match.end < phrase_end or surface == "us":
        return False
    if match.is_full and table.has_distinct_measures and max(match.labels)[0] == 1:
        return after not in ("number", "amount") and surface != "a"  # not "the total number of"
    if match.is_full and (
        match.end > max(phrase_end, start + 1)
        or _match_phrase(tokens, start)[0].role in _OVERRIDDEN_BY_LABEL
    ):
        return True
    if match.end == phrase_end or all(token.word in PHRASE_TAGS for token in span):
        starts_clause = not start or before == ":"
        is_subject = after in (":", "(", "is", "has", "was", "had", "and", "at", "with", "|", "-")
        return surface[0].isupper() and surface != "I" and (is_subject or not starts_clause)
    return True


def _is_operand(tokens: Sequence[Token], start: int, end: int) -> bool:
    before, after = _get_word(tokens, start - 1), _get_word(tokens, end)
    if before in _OPERATORS or after in ("+", "/") or (after == "=" and end - start > 1):
        return True
    return "-" in (before, after) and any(token.word == "=" for token in tokens[end : end + 3])


def _is_season(tokens: Sequence[Token], index: int) -> bool:
    """Return whether "2020/21" or "2020/2021" starts at `index`."""
    if index < 0 or not is_year(tokens[index]):
        return False
    next_year = str(int(tokens[index].word) + 1)
    is_slashed = _get_word(tokens, index + 1) == "/" and _get_word(tokens, index + 3) != "="
    return _get_word(tokens, index + 2) in (next_year[2:], *[next_year] * is_slashed)


def _is_date(tokens: Sequence[Token], index: int, table: TableIndex, previous_word: str) -> bool:
    """Return whether a number such as 2019 is a year, and not a value of that magnitude."""
    token = tokens[index]
    if not is_year(token):
        return False
    if _is_operand(tokens, index, index + 1):
        return _is_season(tokens, index) or _is_season(tokens, index - 2)
    is_cell_value = bool(table.find_cells_by_value(float(token.word)))
    is_in_label = token.key in table.label_index.keys
    if is_cell_value and not is_in_label:
        return previous_word in ("in", "since")
    if previous_word not in CUES["before_value"] or table.max_magnitude < 1000:
        return True
    return is_in_label and not is_cell_value
