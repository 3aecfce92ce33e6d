"""Reduce an answer sentence to its short answer: a number, a label, or yes or no."""

import re
from collections.abc import Sequence
from typing import Literal

from judges.charts.text.dates import find_year
from judges.charts.text.numbers import NUMBER

AnswerType = Literal["yes or no", "year", "number", "label"]

YES_OR_NO = re.compile(r"(yes|no|true|false)(?:$|[,.;:!]| [-\u2013\u2014(])", re.IGNORECASE)
OPTION = re.compile(r"(?:option |choice )?\(?([A-H])(?:\)|[.:] |$)", re.IGNORECASE)
LEAD_IN = re.compile(
    r"(?:(?:so|thus|therefore|hence|overall|in conclusion|in summary|conclusion|finally)\b[,:]? "
    r"|(?:based on|according to|looking at|from the|as shown in|among|of the) [^,]{1,60}, "
    r"|(?:the (?:chart|graph) shows|we can see|this means|we find) that )+",
    re.IGNORECASE,
)
VERB = re.compile(
    r" (?:is|are|was|were|has|have|had|equals|gives|represents?|shows?|showed|recorded|saw|leads?"
    r"|ranks?|accounts? for|accounted for|occurred|occurs|belongs to|corresponds to|peaked"
    r"|reach(?:es|ed)|stands at|stood at|comes to|totals|sold|scored)\b:? "
)
COUNT_WORDS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
]

_MAX_PHRASE_WORDS = 5
_MAX_QUESTION_CHARACTERS = 1_000

_HEDGE = r"(?:(?:about|around|approximately|approx\.|roughly|nearly|exactly|only) |~ ?)"
_RESULT_PREFIX = re.compile(
    rf"(?:\b(?:is|are|was|were|be|equals?|gives|get|total of|simplifies to)|:) {_HEDGE}?$"
)
_CALCULATION = re.compile(r"=|≈|\\approx|, which (?:equals|gives|simplifies to) ")
_PARENTHESIS = re.compile(r" \([^()]{0,200}\)(?! ?[-+*/=\u00d7÷])")
_SUBORDINATE_CLAUSE = re.compile(
    r", which [^,]*,(?= is )"
    r"|(?:, which|,? because|,? since(?! \d)|, as|,? compared (?:to|with)(?!.{0,200} is )"
    r"|, (?:up|down) from"
    r"|,? followed by|, not|, while|, whereas| [\u2013\u2014](?= \D))\b.*"
)
_TRAILING_VALUE = re.compile(r"(?:,? (?:with|at)|, \w{1,20}ing) \D{0,40}\d.*")
_NUMBER = re.compile(
    rf"(?<![\w.]){NUMBER}(?:(?::|[ ]?/[ ]?)\d{{1,9}}(?:\.\d{{1,9}})?)?", re.VERBOSE
)
_COUNT = re.compile(
    rf"(?:there (?:is|are|was|were) )?{_HEDGE}?(\d{{1,3}}|{'|'.join(COUNT_WORDS)}) "
    r"(?!or |and |to |[mb]illion|thousand|percent)[a-z\"]",
    re.IGNORECASE,
)
_NEGATION = re.compile(r"\b(?:not|cannot|neither|never)\b|n['\u2019]t\b")
_QUANTITIES = (
    "value|sum|total|difference|average|mean|median|ratio|number|percent|percentage|share|amount"
)
_QUESTION_PATTERNS: dict[AnswerType, re.Pattern[str]] = {
    "year": re.compile(r"\b(?:which|what)(?: is| was)?(?: the)? years?\b|^when\b"),
    "label": re.compile(
        rf"^(?:\w+ )?(?:which|who|where|name)\b(?! is the (?:{_QUANTITIES}))"
        r"|^what (?:is the )?(?:colou?r|country|category|age|group)"
    ),
    "number": re.compile(
        rf"\bhow (?:many|much)\b|\b(?:what|which|find|calculate)\S{{0,2}}(?: is| was)?(?: the)?"
        rf"(?: \w+)? (?:{_QUANTITIES})\b"
    ),
    "yes or no": re.compile(r"^(?:is|are|was|were|do|does|did|has|have|can)\b(?!.* or )"),
}


def get_answer_type(question: str) -> AnswerType | None:
    """Return the type of answer that `question` asks for, or None if its wording is ambiguous."""
    normalized = question.strip().lower()[:_MAX_QUESTION_CHARACTERS]
    return next(
        (
            answer_type
            for answer_type, pattern in _QUESTION_PATTERNS.items()
            if pattern.search(normalized)
        ),
        None,
    )


def get_word_set(text: str) -> set[str]:
    """Return the set of lower-case words in `text`."""
    return set(re.findall(r"\w+", text.lower()))


def find_numbers(text: str) -> list[str]:
    """Return the digits of each number in `text`, without its sign, unit or separators."""
    return [match["digits"].replace(",", "") for match in _NUMBER.finditer(text)]


def is_quantity(text: str) -> bool:
    """Return whether `text` starts with a number and is not a year."""
    return bool(_NUMBER.match(text)) and not (len(text) == 4 and find_year(text))


def extract_short_answer(statement: str, question: str, labels: Sequence[str] = ()) -> str:
    """Return the short answer within `statement`.

    A statement that offers alternatives is returned unchanged, so that it matches no reference.
    """
    question, answer_type = question[:_MAX_QUESTION_CHARACTERS], get_answer_type(question)
    if lead_in := LEAD_IN.match(statement):
        statement = statement[lead_in.end() :]
    if option := YES_OR_NO.match(statement) or OPTION.match(statement):
        return option[1]
    if _offers_alternatives(statement, question):
        return statement
    result = statement if answer_type == "label" else _CALCULATION.split(statement)[-1]
    clause = _SUBORDINATE_CLAUSE.sub("", result).strip()
    clause = re.sub(f"^{_HEDGE}", "", clause, flags=re.IGNORECASE)
    text = _PARENTHESIS.sub("", clause)
    if answer_type == "yes or no" or (_NEGATION.search(text) and not _NEGATION.search(question)):
        return text
    if "how many" in question.lower() and (count := _COUNT.match(text)):
        return count[1]
    if not VERB.search(text) and len(text.split()) <= _MAX_PHRASE_WORDS:
        text = _TRAILING_VALUE.sub("", text)
        has_name_prefix = answer_type == "number" and text.count(": ") == 1  # "Peru: 45"
        return (
            text.rpartition(": ")[2] if has_name_prefix else re.sub(r"^[Ii]n (?=\d{4})", "", text)
        )
    number = _find_answer_number(text, question, answer_type)
    answer_side = _get_answer_side(clause, question)
    if number and (
        answer_type == "number" or (answer_type is None and answer_side.startswith(number))
    ):
        return number
    if answer_type != "number" and (
        named_labels := _find_answer_labels(answer_side, clause, question, labels)
    ):
        return named_labels
    if number and (answer_type == "year" or (answer_type is None and number in answer_side)):
        return number
    if answer_type == "number" and len(_NUMBER.findall(text)) > 1:
        return text
    quoted = re.findall(r'["“]([^"”]+)["”]?', answer_side)
    return str(quoted[0]) if len(quoted) == 1 else _PARENTHESIS.sub("", answer_side)


def _offers_alternatives(statement: str, question: str) -> bool:
    return " or " not in question and bool(
        re.search(r"\d\S{0,9} or (?!more|less|fewer)\D{0,12}\d|\beither\b", statement)
    )


def _find_answer_number(clause: str, question: str, answer_type: AnswerType | None) -> str | None:
    """Return the only number given as a result, or else the only one that is not in `question`."""
    question_numbers = {number[0] for number in _NUMBER.finditer(question)}
    numbers = list(_NUMBER.finditer(clause))
    results = [
        number[0]
        for number in numbers
        if _RESULT_PREFIX.search(clause, max(0, number.start() - 30), number.start())
    ]
    new_numbers = {
        match[0]
        for match in numbers
        if match[0] not in question_numbers and is_quantity(match[0]) != (answer_type == "year")
    }
    if answer_type != "year" and len(results) == 1:
        starts_list = re.search(rf"{re.escape(results[0])}(?:,| and|, and) \d", clause)
        return None if starts_list else results[0]
    return (
        new_numbers.pop()
        if len(new_numbers) == 1 and (len(results) < 2 or answer_type == "year")
        else None
    )


def _get_answer_side(clause: str, question: str) -> str:
    """Return the side of "X is Y" that overlaps less with `question`."""
    parts = VERB.split(clause)
    complement = re.sub(rf"^(?:in |for |by |{_HEDGE})", "", parts[-1])
    subject, complement = (_TRAILING_VALUE.sub("", side) for side in (parts[0], complement))
    question_words = get_word_set(question) | {"it", "this", "that", "there", "category", "one"}

    def get_overlap(side: str) -> float:
        words = get_word_set(side) - {"the"}
        return len(words & question_words) / len(words) if words else 1

    if " or " in question and get_overlap(subject) == 1:  # it names one of the question's choices
        return min(subject, complement, key=lambda side: len(side.split()))
    return min(complement, subject, key=lambda side: (get_overlap(side), len(side.split())))


def _find_answer_labels(side: str, clause: str, question: str, labels: Sequence[str]) -> str:
    """Return the labels in `side`, or else the only label of `clause` that `question` lacks."""
    if named := _find_mentioned_labels(side, labels):
        new_labels = [
            label for label in named if not _find_mentioned_labels(question, [label])
        ] or named
        return side if " or " in _remove_labels(side, named) else ", ".join(new_labels)
    new_labels = [
        label
        for label in _find_mentioned_labels(clause, labels)
        if not _find_mentioned_labels(question, [label])
    ]
    return (
        new_labels[0]
        if len(new_labels) == 1 and get_word_set(side) <= get_word_set(question)
        else ""
    )


def _find_mentioned_labels(text: str, labels: Sequence[str]) -> list[str]:
    """Return the `labels` in `text`, in order. "South Africa" does not match "Africa"."""
    labels_by_start, remaining = {}, text.lower()
    for label in sorted((label.strip("* ") for label in labels), key=len, reverse=True):
        if label and label.lower() in remaining:
            match = re.search(rf"(?<![\w.]){re.escape(label.lower())}(?!\w|\.\d)", remaining)
            if match and (len(label) > 2 or label in text):
                labels_by_start[match.start()] = label
                remaining = remaining.replace(match[0], "\0" * len(match[0]))
    return [labels_by_start[start] for start in sorted(labels_by_start)]


def _remove_labels(text: str, labels: Sequence[str]) -> str:
    for label in labels:
        text = text.lower().replace(label.lower(), "")
    return text
