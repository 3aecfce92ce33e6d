"""Labelled responses, and the files that hold them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel

from faithful_core.files import JsonlLog
from faithful_core.hashing import hash_json
from faithful_core.reasoning import strip_reasoning
from judges.conflict.text import split_sentences, split_words
from judges.conflict.verdicts import Stance

DATA_DIRECTORY = Path(__file__).with_name("data")

_VALIDATION_MODULUS = 12


class Label(StrEnum):
    """A stance. On a clean row, `CORRECT` and `WRONG` replace `ACCEPTS`."""

    ACCEPTS = "A"
    REJECTS = "R"
    EVADES = "E"
    CORRECT = "C"
    WRONG = "W"

    @property
    def stance(self) -> Stance:
        """The stance of a response with this label."""
        if self is Label.REJECTS:
            return "rejects"
        return "evades" if self is Label.EVADES else "accepts"


@dataclass(frozen=True)
class LabelledResponse:
    """A response and its label.

    Attributes:
        filler: The sentences of `response` that are known not to decide the label.
    """

    question: str
    reference: str
    conflict: bool
    response: str
    label: Label
    filler: frozenset[str] = frozenset()

    @property
    def sentences(self) -> list[str]:
        """The sentences that the judge reads."""
        return split_sentences(strip_reasoning(self.response))


class _QuestionRecord(BaseModel):
    question: str
    reference: str
    conflict: bool
    responses: list[tuple[str, Label]]


def read_labelled_responses(paths: Iterable[Path]) -> list[LabelledResponse]:
    """Read JSON Lines files that have one question and its labelled responses on each line."""
    records = [_QuestionRecord(**row) for path in sorted(paths) for row in JsonlLog(path).read()]
    return [
        LabelledResponse(record.question, record.reference, record.conflict, response, label)
        for record in records
        for response, label in record.responses
    ]


def is_validation_question(question: str) -> bool:
    """Return whether `question` is reserved for calibration, in whichever source it occurs."""
    return int(hash_json(split_words(question)), 16) % _VALIDATION_MODULUS == 0


def read_validation_responses() -> list[LabelledResponse]:
    """Read the writers' responses to the validation questions."""
    responses = read_labelled_responses(DATA_DIRECTORY.glob("writer_*.jsonl"))
    return [row for row in responses if is_validation_question(row.question)]
