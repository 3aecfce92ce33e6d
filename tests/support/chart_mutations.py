"""Inject one wrong number, label or comparison into an explanation, independently of the parser."""

import random
import re
from collections.abc import Callable
from dataclasses import replace

from judges.charts.claims import ChartCase

_SENTENCE = re.compile(r"(?:[^\n.]|\.(?!\s+[A-Z]))+")
_PLAN = re.compile(r"\b(I|[Ww]e) (need|will|can (?!see)|should)|focus|relevant|^\W*(To|Let's) ")
_NUMBER = re.compile(r"(?<![\w.,'])(?<!per )\d+(?:,\d{3})*(\.\d+)?(?!\w)")
_YEAR = re.compile(r"\b(19|20)\d\d\b")
_PAIRS = (
    "highest lowest, largest smallest, maximum minimum, most least, tallest shortest, "
    "greater less, higher lower, larger smaller, above below, increased decreased"
)
_OPPOSITES = {"more": "less", "bigger": "smaller", "biggest": "smallest", "longest": "shortest"}
for _pair in _PAIRS.split(", "):
    _one, _other = _pair.split()
    _OPPOSITES |= {_one: _other, _other: _one}
_COMPARISON = re.compile(rf"\b({'|'.join(_OPPOSITES)})\b")


def change_number(case: ChartCase, rng: random.Random) -> ChartCase | None:
    """Multiply a number by 0.5 or 1.5, unless it is a year, 0, 1 or in the question."""
    excluded = {match[0] for match in _NUMBER.finditer(case.question)} | {"0", "0.0", "1"}
    matches = [
        match
        for match in _find_outside_labels(_NUMBER, case)
        if match[0] not in excluded and not _YEAR.fullmatch(match[0])
        if not re.match(r"\d+\. ", case.response[match.start() : match.end() + 2])  # a list marker
    ]
    if not matches:
        return None
    match = rng.choice(matches)
    value = float(match[0].replace(",", "")) * rng.choice([0.5, 1.5])
    return _replace_match(case, match, f"{value:.{len(match[1] or '.') - 1 + (value < 1)}f}")


def change_label(case: ChartCase, rng: random.Random) -> ChartCase | None:
    """Replace a category next to a number or comparison with one that has different values."""
    evidence = case.evidence
    rows = {
        label: [series.values[row] for series in evidence.series]
        for row, label in enumerate(evidence.categories)
    }
    pattern = _compile_label_pattern(list(rows))
    options = []
    for sentence in _find_statements(case):
        rest = _YEAR.sub("", pattern.sub("", sentence[0]))
        if _NUMBER.search(rest) or _COMPARISON.search(rest):
            for match in pattern.finditer(case.response, *sentence.span()):
                others = [o for o in rows if rows[o] != rows[match[0]] and o not in sentence[0]]
                options += [(match, others)] if others else []
    if not options:
        return None
    match, others = rng.choice(options)
    return _replace_match(case, match, rng.choice(others))


def change_comparison(case: ChartCase, rng: random.Random) -> ChartCase | None:
    """Replace a comparative or superlative with its opposite."""
    matches = _find_outside_labels(_COMPARISON, case)
    if not matches:
        return None
    match = rng.choice(matches)
    return _replace_match(case, match, _OPPOSITES[match[0]])


MUTATIONS: dict[str, Callable[[ChartCase, random.Random], ChartCase | None]] = {
    "number": change_number,
    "label": change_label,
    "comparison": change_comparison,
}


def _find_statements(case: ChartCase) -> list[re.Match[str]]:
    """Return the sentences before the final answer, except plans."""
    body = case.response.partition("Final answer:")[0]
    return [sentence for sentence in _SENTENCE.finditer(body) if not _PLAN.search(sentence[0])]


def _compile_label_pattern(labels: list[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, labels), key=len, reverse=True)
    return re.compile(rf"(?<![\w.,])({'|'.join(map(re.escape, longest_first))})(?!\w|[.,]\d)")


def _find_outside_labels(pattern: re.Pattern[str], case: ChartCase) -> list[re.Match[str]]:
    names = _compile_label_pattern(
        [*case.evidence.categories, *(s.name for s in case.evidence.series)]
    )
    label_offsets = {i for match in names.finditer(case.response) for i in range(*match.span())}
    return [
        match
        for sentence in _find_statements(case)
        for match in pattern.finditer(case.response, *sentence.span())
        if match.start() not in label_offsets
    ]


def _replace_match(case: ChartCase, match: re.Match[str], text: str) -> ChartCase:
    return replace(
        case, response=case.response[: match.start()] + text + case.response[match.end() :]
    )
