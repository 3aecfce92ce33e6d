"""The records that extractors return."""

from collections.abc import Sequence
from dataclasses import dataclass

from judges.charts.checks import Check
from judges.charts.text.lexicon import Sense
from judges.charts.text.numbers import Number
from judges.charts.verification.results import Point


@dataclass(frozen=True)
class Alternatives:
    """Competing interpretations of one assertion, for `disambiguation` to select from.

    A `possible` check is selected only if it passes, so only a `likely` one can flag a claim.
    """

    likely: Sequence[Check] = ()
    possible: Sequence[Check] = ()


# One assertion: its only interpretation, its competing ones, or None if it maps to no check.
Candidate = Check | Alternatives | None


@dataclass(frozen=True, eq=False)
class NumberMention:
    """A number in the response: read from one of `points`, or an `operation` on `inputs`."""

    text: str
    number: Number
    check: Check | None
    points: Sequence[Point] = ()
    operation: Sense | None = None
    inputs: Sequence["NumberMention"] = ()

    @property
    def sources(self) -> Sequence["NumberMention"]:
        """The inputs of a computed number, or else the number itself."""
        return self.inputs if self.operation else [self]


@dataclass(frozen=True)
class Extraction:
    """The candidates for one number, and the mentions that later text may refer to."""

    candidates: Sequence[Candidate] = ()
    mentions: Sequence[NumberMention] = ()
