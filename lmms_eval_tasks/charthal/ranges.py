"""Check a response against the numeric ranges that a ChartHal reference accepts.

A reference may read "About 0.048(Answers in the range [0.045, 0.050] are ACCEPTABLE)". An LLM judge
follows that note, and the local judge cannot.
"""

import math
import re
from decimal import Decimal
from typing import NamedTuple
from unicodedata import normalize

from judges.charts.answers.extraction import extract_answer
from judges.charts.text.numbers import NUMBER, parse_number_match

_RANGE_NOTE = re.compile(r"\brange\s{0,3}\[([^\[\]]{1,80})\]", re.IGNORECASE)
_NUMBER = re.compile(NUMBER, re.VERBOSE)
_POWER_OF_TEN = re.compile(
    r"(?<![\d.])(?:(?P<mantissa>\d{1,9}(?:\.\d{1,9})?)\s?(?:[\u00d7x*\u00b7]|\\times)\s?)?"
    r"10\^[{(]?(?P<exponent>[-+]?\d{1,2})[})]?"
)
_SCIENTIFIC_NUMBER = re.compile(r"(?<![\w.])\d{1,9}(?:\.\d{1,9})?[eE][-+]?\d{1,2}\b")
_SUPERSCRIPT = re.compile(r"(?<=10)[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]{1,3}")


class AcceptedRange(NamedTuple):
    """A closed interval."""

    low: float
    high: float

    def includes(self, value: float) -> bool:
        """Return whether `value` is in the interval, up to floating-point error."""
        return self.low <= value <= self.high or any(math.isclose(value, end) for end in self)


def find_accepted_ranges(reference: str) -> list[AcceptedRange]:
    """Return the ranges that `reference` states, in order."""
    notes = (match[1] for match in _RANGE_NOTE.finditer(reference))
    # A single comma separates the bounds, also in [100,110].
    bounds = (
        _find_numbers(note.replace(",", ", ") if note.count(",") == 1 else note) for note in notes
    )
    return [AcceptedRange(*sorted(pair)) for pair in bounds if len(pair) == 2]


def is_answer_in_range(question: str, reference: str, response: str) -> bool | None:
    """Return whether `response` answers within the reference's ranges, or None if undecided.

    Under one range, the response's final answer decides. Several ranges are for several values,
    which the final answer does not tell apart, so they decide only that a response is correct: if
    it has a number in each. A reference that concludes with a further value decides nothing.
    """
    ranges = find_accepted_ranges(reference)
    conclusion = _RANGE_NOTE.split(reference)[-1]
    if not ranges or not set(_find_numbers(conclusion)) <= set(_find_numbers(question)):
        return None
    if len(ranges) > 1:
        numbers = _find_numbers(response)
        return all(any(map(accepted.includes, numbers)) for accepted in ranges) or None
    answer = extract_answer(_expand_exponents(response), question)
    if answer is None or not (numbers := _find_numbers(answer.value)):
        return None
    if all(map(ranges[0].includes, numbers)):
        return True
    # The statement may give the answer again in the reference's unit.
    return None if any(map(ranges[0].includes, _find_numbers(answer.statement))) else False


def _find_numbers(text: str) -> list[float]:
    return [parse_number_match(match).value for match in _NUMBER.finditer(_expand_exponents(text))]


def _expand_exponents(text: str) -> str:
    """Write each number such as 1.5 x 10^4 or 1.5e4 in positional notation."""
    text = _SUPERSCRIPT.sub(lambda match: f"^{normalize('NFKC', match[0])}", text)
    text = _POWER_OF_TEN.sub(
        lambda match: f"{match['mantissa'] or 1}e{match['exponent']}", text.replace("\u2212", "-")
    )
    return _SCIENTIFIC_NUMBER.sub(lambda match: f"{Decimal(match[0]):f}", text)
