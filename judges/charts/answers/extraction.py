"""Extract the final answer from a response, without access to the reference answer."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from faithful_core.reasoning import strip_reasoning
from judges.charts.answers.short_answer import (
    COUNT_WORDS,
    LEAD_IN,
    VERB,
    YES_OR_NO,
    extract_short_answer,
    find_numbers,
    get_answer_type,
    get_word_set,
    is_quantity,
)
from judges.charts.evidence import Evidence

_MAX_STATEMENT_CHARACTERS = 1_000

_TEX_TEXT = re.compile(r"\\(?:text\w{0,2}|math\w{2})\{([^{}]{0,200})\}")
_TEX_FRACTION = re.compile(r"\\[dt]?frac\{([^{}]{0,40})\}\{([^{}]{0,40})\}")
_TEX_SIGNS = re.compile(r"\\[][()]|\\[,;!]|\\(?=[%$&])|\$\$|`|(?<=\d)\{(?=,\})|(?<=\{,)\}")
_BOXED = re.compile(r"\\boxed\{([^{}]{1,300})\}|<\|begin_of_box\|>([^<]{1,300})")
_TAGGED = re.compile(r"<(answer|conclusion)>([^<]{1,1000})", re.IGNORECASE)
_JSON_FIELD = re.compile(
    r'"(?:final[ _])?answer" ?: ?("[^"]{1,1000}"|\[[^]]{1,1000}\]|[-\w.]+)', re.I
)
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_BOLD_HEADING = re.compile(r"^(?:[-*•#\d.) ]{0,8} )?\*\*[^*\n]{1,200}\*\*:")
_FOREIGN_ANSWER_WORDS = (
    r"\b(?:antwort|antwoord|respuesta|resposta|risposta|réponse|odpowiedź|cevap|jawaban|ответ)"
    r"(?: finale?)?|答案|答え|回答|정답|उत्तर|الإجابة"
)
# Most reliable first. The last match of a pattern is used, because a model may correct itself.
_ANSWER_MARKERS = [
    re.compile(rf"{name}[*_]{{0,3}} ?(?:{link})[*_]{{0,2}}", re.IGNORECASE | re.MULTILINE)
    for name, link in [
        (r"\bfinal[ _]answer", r"[:=\uff1a\u2013\u2014]|- |is\b:?|$"),
        (r"(?<!to )\b(?:answer|ans)", r"[:=\uff1a]|(?:is|would be|should be)\b:?"),
        (f"(?:{_FOREIGN_ANSWER_WORDS})", r"[:\uff1a]|[是为][:\uff1a]?"),
        (r"^[#* ]{0,8}answer", r"[\u2013\u2014]|- |$"),
        (r"\b(?:correct|best) (?:option|choice)", r":|is\b:?"),
    ]
]
_LIST_MARKER = re.compile(r"\s{0,8}(?:[-*•]|\d{1,2}[.)]) +")
_SENTENCE_END = re.compile(
    r"(?<![ .(][A-Z]\.)(?<!^[A-Z]\.)(?<!\b(?:vs|St|Mr|Dr|Jr|No)\.)(?<!approx\.)"
    r"(?:(?<=[.!?])|(?<=\.[\"”])|(?<=\.\*\*)) +(?=[^a-z])"
    r"|(?<=No\.) +(?=\D)| (?=Explanation:)"
)
_CLOSING_REMARK = re.compile(
    r"(?:let me know|i hope|hope th|feel free|if you|would you|note\b"
    r"|it(?:'s|\u2019s| is) (?:also )?worth|interestingly|notably|by the way|as an aside"
    r"|for (?:comparison|context|reference)|(?:by|in) (?:comparison|contrast),)",
    re.I,
)
_FUNCTION_WORDS = get_word_set(
    "a an the of in on at to for by with and or is are was were has have had do does did s it that "
    "this what which how when who chart graph"
)
_OPERATIONS = get_word_set("average difference gap mean median product ratio sum total")


class Answer(NamedTuple):
    """The `statement` in which a response gives its answer, and the `value` extracted from it."""

    statement: str
    value: str


def get_chart_labels(chart: Evidence) -> list[str]:
    """Return the chart's category labels, followed by its series names."""
    return [*chart.categories, *(series.name for series in chart.series)]


def extract_answer(response: str, question: str = "", labels: Sequence[str] = ()) -> Answer | None:
    """Return the final answer of `response`, or None if it has no text.

    Args:
        response: The model's response. Reasoning blocks are ignored.
        question: The question, which determines the expected answer type.
        labels: The chart's labels, used to locate the answer within a sentence.
    """
    question = question[:_MAX_STATEMENT_CHARACTERS]
    text = _TEX_FRACTION.sub(r"\1/\2", _TEX_TEXT.sub(r"\1", strip_reasoning(response)))
    text = _TEX_SIGNS.sub("", text)
    statement = _find_marked_answer(text) or _find_unmarked_answer(text, question, labels)
    if boxed := _BOXED.search(statement):
        statement = boxed[1] or boxed[2]
    statement = statement[:_MAX_STATEMENT_CHARACTERS]
    value = _strip_formatting(_find_bold_answer(statement, question) or statement)
    return (
        Answer(
            _strip_formatting(statement),
            _strip_formatting(extract_short_answer(value, question, labels)),
        )
        if value
        else None
    )


def _find_marked_answer(text: str) -> str:
    """Return the text that an answer tag, JSON field, marker or box identifies, or ""."""
    if tagged := _TAGGED.findall(text):
        return _find_marked_answer(tagged[-1][1]) or str(tagged[-1][1]).strip()
    if fields := _JSON_FIELD.findall(text):
        return str(fields[-1])
    boxes = list(_BOXED.finditer(text))
    for marker in _ANSWER_MARKERS:
        if matches := list(marker.finditer(text)):
            if boxes and boxes[-1].start() > matches[-1].start():
                break
            if statement := _get_first_sentence_or_list(text[matches[-1].end() :]):
                return statement
    return boxes[-1][0] if boxes else ""


def _get_first_sentence_or_list(text: str) -> str:
    """The first sentence, or the list that the text opens with."""
    lines = [line for line in text.splitlines() if _strip_formatting(line).strip(":")]
    items = []
    for line in lines:
        if not (bullet := _LIST_MARKER.match(line)):
            break
        items.append(_strip_formatting(line[bullet.end() :]))
    if len(items) > 1:
        return ", ".join(items)
    return _SENTENCE_END.split(lines[0].strip(" :"), maxsplit=1)[0] if lines else ""


def _find_unmarked_answer(text: str, question: str, labels: Sequence[str]) -> str:
    """Return the first sentence if it is a direct answer, and otherwise the concluding one."""
    lines = [line.strip() for line in text.splitlines() if _strip_formatting(line)]
    sentences = [sentence for line in lines for sentence in _SENTENCE_END.split(line)]
    sentences = [
        candidate
        for candidate in sentences
        if not _CLOSING_REMARK.match(_strip_formatting(candidate))
    ] or sentences
    if len(sentences) < 2:
        return "".join(sentences)
    first, last = _strip_formatting(sentences[0]), _strip_formatting(sentences[-1])
    is_last_bare = _is_bare_answer(last) and not _LIST_MARKER.match(sentences[-1])
    concludes = LEAD_IN.match(last) or YES_OR_NO.match(last) or is_last_bare
    numbered = _LIST_MARKER.match(lines[0]) and any(map(_LIST_MARKER.match, lines[1:]))
    if not concludes and not numbered and (YES_OR_NO.match(first) or _is_bare_answer(first)):
        return sentences[0]
    bold = [sentence for sentence in sentences if _find_bold_answer(sentence, question)]
    if len(bold) == 1 and not concludes and not _LIST_MARKER.match(bold[0]):
        return bold[0]
    is_first = not concludes and _opens_with_answer(first, last, question, labels)
    return sentences[0 if is_first else -1]


def _opens_with_answer(first: str, last: str, question: str, labels: Sequence[str]) -> bool:
    """Return whether a response's `first` sentence answers `question`, and its `last` explains."""
    if not _is_direct_answer(first):
        return False
    first, last = first[:_MAX_STATEMENT_CHARACTERS], last[:_MAX_STATEMENT_CHARACTERS]
    first_value, last_value = (
        _extract_single_value(sentence, question, labels) for sentence in (first, last)
    )
    operands = find_numbers(first.rpartition("=")[0])
    if "=" in last:  # It concludes, unless it explains the first sentence's value or an operand.
        return last_value in operands or (last_value is not None and last_value == first_value)
    question_words = get_word_set(question) - _FUNCTION_WORDS
    first_words, last_words = (get_word_set(text) & question_words for text in (first, last))
    if first_value and not last_value:
        return bool(first_words) or "=" in first
    if last_value and not first_value:
        return False
    if "=" in first and set(find_numbers(last)) & set(operands) - set(find_numbers(question)):
        return True
    first_operations, last_operations = first_words & _OPERATIONS, last_words & _OPERATIONS
    return (len(first_operations), len(first_words)) > (len(last_operations), len(last_words))


def _extract_single_value(sentence: str, question: str, labels: Sequence[str]) -> str | None:
    """Return the short answer of `sentence`, or None if it has none of the expected type."""
    value = _strip_formatting(extract_short_answer(sentence, question, labels))
    numbers = find_numbers(value)
    if get_answer_type(question) == "number" or "=" in sentence:
        is_number = len(numbers) == 1 and is_quantity(value)
        return numbers[0] if is_number else value if value.lower() in COUNT_WORDS else None
    return value if value in labels or _is_bare_answer(value) else None


def _is_bare_answer(sentence: str) -> bool:
    heading = sentence.endswith((":", "!")) or sentence.startswith("#")
    return len(sentence.split()) <= 3 and not heading and not VERB.search(sentence)


def _is_direct_answer(sentence: str) -> bool:
    """Whether an opening sentence answers, rather than plans or describes."""
    return not re.search(
        r"^(?:to|this is|first,?|step) |:$|\b(?:need|let's|let us|will|shows|question)\b",
        sentence,
        re.IGNORECASE,
    )


def _find_bold_answer(sentence: str, question: str) -> str | None:
    """Return the only bold phrase that is neither a heading nor copied from `question`."""
    phrases = _BOLD.findall(_BOLD_HEADING.sub("", sentence))
    bold = [str(phrase) for phrase in phrases if not phrase.endswith(":")]
    if len(bold) > 1 or YES_OR_NO.match(_strip_formatting(sentence)):
        bold = [phrase for phrase in bold if not get_word_set(phrase) <= get_word_set(question)]
    if len(bold) > 1 and (answer_type := get_answer_type(question)) in ("number", "label", "year"):
        bold = [phrase for phrase in bold if is_quantity(phrase) == (answer_type == "number")]
    return bold[0] if len(bold) == 1 and not YES_OR_NO.match(_strip_formatting(sentence)) else None


def _strip_formatting(text: str) -> str:
    """Remove emphasis, enclosing quotes and trailing punctuation from `text`."""
    text = text.replace("**", "").strip().rstrip(".,;\u3002").strip(" \t*_")
    quote_count = sum(map(text.count, '"“”'))
    if quote_count == 1 or (quote_count == 2 and text[0] in '"“' and text[-1] in '"”'):
        text = text.strip('"“”')
    if text.startswith("$") and text.endswith("$"):
        text = text[1:-1]
    return text.rstrip(".").strip()
