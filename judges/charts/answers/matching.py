"""Grade an answer against its reference by the rules of ChartQA or ChartQAPro."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from faithful_core.tabular import convert_decimal_comma
from judges.charts.answers.extraction import extract_answer
from judges.charts.answers.short_answer import COUNT_WORDS, OPTION, get_answer_type
from judges.charts.text.dates import find_year
from judges.charts.text.numbers import NUMBER, Number, parse_number_match

RELATIVE_TOLERANCE = 0.05

_ANLS_THRESHOLD = 0.5
_CANONICAL_WORDS = {word: str(n) for n, word in enumerate(COUNT_WORDS)} | {
    "true": "yes",
    "false": "no",
}
_AMOUNT = re.compile(rf"(?:\+|us(?=\$)|usd[ ])?{NUMBER}(?P<unit>[^\d+]{{0,60}})", re.VERBOSE)
_DECIMAL_COMMA = re.compile(r"(?<![\d,.])(?:0,\d+|\d{1,3}(?:\.\d{3})*,\d{1,2})(?![\d,.])")
_RATIO = re.compile(r"(\d{1,12}(?:\.\d{1,12})?) ?[:/] ?(\d{1,12}(?:\.\d{1,12})?)")
_SCIENTIFIC = re.compile(r"[-+]?\d{1,12}(?:\.\d{1,24})?e[-+]?\d{1,2}")
_UNANSWERABLE = re.compile(
    r"unanswerable|not answerable|(?:cannot|can't|can not) be (?:determined|answered)"
    r"|(?:not enough|insufficient) (?:information|data)"
)
_COMMA = re.compile(r";|,(?!\d{3}(?!\d))|(?<!\d),")
_COMMA_OR_AND = re.compile(rf",? and |{_COMMA.pattern}")


@dataclass(frozen=True)
class MatchingRules:
    """Options for answer matching. The defaults are ChartQA's."""

    exact: bool = False
    """No tolerance and no partial credit."""
    partial: bool = False
    """ChartQAPro scoring: ANLS for text, the mean over list items, and 45% is not 0.45."""
    years: Sequence[bool] = ()
    """Whether each item is a year. If empty, it is inferred from the item and the question."""


class Grade(NamedTuple):
    """A `score` in [0, 1]. `correct` means that every item of the answer earned credit."""

    extracted: str | None
    correct: bool
    score: float


def grade_response(
    response: str,
    question: str,
    reference: str,
    rules: MatchingRules | None = None,
    labels: Sequence[str] = (),
) -> Grade:
    """Extract the answer from `response` and grade it against `reference`.

    Args:
        response: The model's response.
        question: The question, which determines the expected answer type.
        reference: The reference answer. A list is written "[a, b]".
        rules: The matching options. Defaults to ChartQA's.
        labels: The chart's labels, used to locate the answer within a sentence.
    """
    answer = extract_answer(response, question, labels)
    if answer is None:
        return Grade(None, correct=False, score=0)
    # A label can resemble a sentence ("Yes, often"), so the full statement is a candidate too.
    candidates = dict.fromkeys([answer.value, answer.statement])
    grades = [
        _grade_answer(candidate, question, reference, rules or MatchingRules())
        for candidate in candidates
    ]
    return max(grades, key=lambda grade: grade.score)


def _grade_answer(answer: str, question: str, reference: str, rules: MatchingRules) -> Grade:
    expected_items = (
        _split_items(reference, _COMMA) if _is_list(reference) else [_normalize_text(reference)]
    )
    predicted_items = [_normalize_text(answer)]
    if len(expected_items) > 1 or _is_list(answer):
        splits = (_split_items(answer, _COMMA_OR_AND), _split_items(answer, _COMMA))
        predicted_items = min(splits, key=lambda items: abs(len(items) - len(expected_items)))
        if len(expected_items) > 1 and not any(": " in item for item in expected_items):
            predicted_items = [
                item.rpartition(": ")[2] for item in predicted_items
            ]  # "Chile: 15, Peru: 7"
    years = rules.years or [_is_year(item, question) for item in expected_items]
    scores = [
        _score_item(predicted, expected, exact=rules.exact or year, partial=rules.partial)
        for predicted, expected, year in zip(
            predicted_items, expected_items, cycle(years), strict=False
        )
    ]
    correct = len(predicted_items) == len(expected_items) and all(scores)
    score = (
        sum(scores) / max(len(predicted_items), len(expected_items))
        if rules.partial
        else float(correct)
    )
    return Grade(answer, correct, score)


def _score_item(predicted: str, expected: str, *, exact: bool, partial: bool) -> float:
    if _get_comparison_key(predicted) == _get_comparison_key(expected):
        return 1
    if expected == "unanswerable" and _UNANSWERABLE.search(predicted):
        return 1
    if len(expected) == 1 and expected.isalpha() and (option := OPTION.match(predicted)):
        return option[1] == expected
    if exact:
        return 0
    amounts = _parse_amount(predicted), _parse_amount(expected)
    if amounts[0] and amounts[1]:
        return _amounts_match(amounts[0], amounts[1], fractions=not partial)
    distance = Levenshtein.normalized_distance(predicted, expected)
    return 1 - distance if partial and distance < _ANLS_THRESHOLD else 0


class _Amount(NamedTuple):
    number: Number
    unit: str = ""


def _parse_amount(text: str) -> _Amount | None:
    text = _CANONICAL_WORDS.get(text, text)
    text = _DECIMAL_COMMA.sub(lambda number: convert_decimal_comma(number[0]), text)
    if (ratio := _RATIO.fullmatch(text)) and float(ratio[2]) and not find_year(text):
        return _Amount(Number(float(ratio[1]) / float(ratio[2])))
    if _SCIENTIFIC.fullmatch(text):
        return _Amount(Number(float(text)))
    match = _AMOUNT.fullmatch(text)
    return (
        _Amount(parse_number_match(match), _get_comparison_key(match["unit"]).rstrip("s"))
        if match
        else None
    )


def _amounts_match(predicted: _Amount, expected: _Amount, *, fractions: bool) -> bool:
    """Compare two amounts. A scale or unit that only one side has is assumed to be the chart's."""
    if predicted.unit and expected.unit and predicted.unit != expected.unit:
        return False
    left, right = predicted.number, expected.number
    pairs = [(left.value, right.value)]
    if 1 in (left.scale, right.scale):
        pairs.append((left.digits, right.digits))
    if fractions:
        pairs.append((left.value / 100**left.percent, right.value / 100**right.percent))
    return any((abs(x - y) / abs(y) <= RELATIVE_TOLERANCE if y else x == 0) for x, y in pairs)


def _is_year(item: str, question: str) -> bool:
    return item[:4] == str(find_year(item)) and get_answer_type(question) != "number"


def _is_list(text: str) -> bool:
    return text.strip().startswith("[") and text.strip().rstrip(".").endswith("]")


def _split_items(text: str, separator: re.Pattern[str]) -> list[str]:
    inside = text.strip().rstrip(".").removeprefix("[").removesuffix("]")
    if inside.startswith(("'", '"')) and _is_list(text):
        separator = re.compile(r"['\"], ?['\"]")
    elif _is_list(text) and " " not in inside:  # "[100,200]" is two numbers
        separator = re.compile(",")
    return [_normalize_text(item) for item in separator.split(inside)]


def _normalize_text(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text.replace("\u2019", "'").replace("\u2013", "-").strip("'\"“”* ").rstrip(".")


def _get_comparison_key(text: str) -> str:
    """Return a key that equal answers share: "The U.S." and "US", or "18 - 24" and "18-24"."""
    text = re.sub(r"(?<=[a-z])\.|[\"“”*]| (?!\d)|(?<!\d) ", "", text.removeprefix("the "))
    return _CANONICAL_WORDS.get(
        text, re.sub(r"^(\d{4})\.0$", r"\1", text)
    )  # a year, as pandas saves it
