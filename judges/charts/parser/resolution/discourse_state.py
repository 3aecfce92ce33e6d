"""What the question and the preceding text have established, as an immutable record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from judges.charts.parser.candidates import NumberMention
from judges.charts.parser.terms import (
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    get_terms_before,
)
from judges.charts.text.label_matching import get_geographic_aliases, get_match_keys
from judges.charts.text.lexicon import Role
from judges.charts.text.numbers import Number
from judges.charts.verification.table_index import TableIndex

_MAX_REMEMBERED_MENTIONS = 60


@dataclass(frozen=True, slots=True)
class DiscourseState:
    """The context in which one sentence is parsed.

    Attributes:
        given_keys: The match keys of the question and of the chart's heading.
        copied_count: How many distinct numbers of the response are printed in the table.
        is_copying: Whether the response quotes printed values, as opposed to estimating them.
        is_scaled: Whether several of its numbers are a thousand or a million times a printed value.
        label_mentions: The most recent labels of the question and the preceding sentences.
        focus: For each axis, the labels of the last sentence that named any.
        number_mentions: The most recent numbers of the response.
        heading: The line that introduced the current list.
        list_position: The sentence's number in a numbered list.
    """

    table: TableIndex
    question: Terms
    given_keys: frozenset[str]
    copied_count: int
    is_copying: bool
    is_scaled: bool
    label_mentions: Terms
    focus: tuple[Terms, ...]
    number_mentions: Sequence[NumberMention] = ()
    heading: Terms = ()
    list_position: int | None = None
    previous_sentence: Terms = ()
    sentence: Terms = ()

    def add_number_mentions(self, mentions: Sequence[NumberMention]) -> Self:
        """Return the state after the response has stated `mentions`."""
        if not mentions:
            return self
        recent = (*self.number_mentions, *mentions)[-_MAX_REMEMBERED_MENTIONS:]
        return replace(self, number_mentions=recent)

    def finish_sentence(self) -> Self:
        """Return the state in which the current sentence is the previous one."""
        labels = (*self.label_mentions, *filter_by_role(self.sentence, Role.LABEL))
        return replace(
            self,
            focus=tuple(get_axis_labels(self.sentence, a) or self.focus[a] for a in (0, 1)),
            label_mentions=labels[-_MAX_REMEMBERED_MENTIONS:],
            previous_sentence=self.sentence,
        )

    @property
    def focused_labels(self) -> list[Term]:
        """The labels in focus on both axes."""
        return [*self.focus[0], *self.focus[1]]

    def get_preceding_terms(self, term: Term) -> list[Term]:
        """Return the terms of the current sentence that precede `term`."""
        return get_terms_before(term, self.sentence)

    def find_number_mention(self, number: Number) -> NumberMention | None:
        """Return the latest mention of `number`, or of a computed value that rounds to it."""
        for mention in reversed(self.number_mentions):
            error = abs(abs(mention.number.digits) - abs(number.digits))
            is_rounded = mention.operation and number.decimals and error < number.rounding_error
            if error == 0 or is_rounded:
                return mention
        return None

    def is_given(self, term: Term) -> bool:
        """Return whether `term` occurs in the question or in the chart's heading."""
        given = self.given_keys
        return any(map(given.issuperset, get_geographic_aliases(term.text))) or all(
            key.rstrip("%") in given or f"{key.rstrip('%')}%" in given
            for key in get_match_keys(term.text)
        )


def create_discourse_state(table: TableIndex, question: Terms, response: Terms) -> DiscourseState:
    """Create the state before the first sentence of `response`."""
    numbers = _collect_input_numbers(response)
    copied_count = sum(bool(table.find_cells_by_value(digits)) for digits in numbers)
    return DiscourseState(
        table=table,
        question=question,
        given_keys=table.topic_keys | {key for t in question for key in get_match_keys(t.text)},
        copied_count=copied_count,
        is_copying=3 * copied_count >= len(numbers) > 0,
        is_scaled=any(
            sum(bool(digits and table.find_cells_by_value(digits / scale)) for digits in numbers)
            > 1
            for scale in (1e3, 1e6)
        ),
        label_mentions=filter_by_role(question, Role.LABEL)[-_MAX_REMEMBERED_MENTIONS:],
        focus=tuple(get_axis_labels(question, axis) for axis in (0, 1)),
    )


def _collect_input_numbers(terms: Terms) -> set[float]:
    """Return the digits of the numbers in `terms`, with a calculation's inputs for its result."""
    numbers: list[Term] = []
    for term in filter_by_role(terms, Role.NUMBER):
        numbers += [number for number, _ in term.calculation.inputs] if term.calculation else [term]
    return {term.number.digits for term in numbers if term.number}
