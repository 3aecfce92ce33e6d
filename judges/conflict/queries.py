"""The inputs and outputs of the local judge's classifier. Training builds the same inputs."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from judges.conflict.text import normalize_text
from judges.conflict.verdicts import Stance

STANCES: tuple[Stance, ...] = ("rejects", "evades", "accepts")
"""The stance classes. They correspond to entailment, neutral and contradiction."""

CORRECT_CLASS = 0
"""The class of a correct answer, which corresponds to entailment. The others are wrong."""

MAX_WINDOW_CHARACTERS = 1600
"""The most response text that the classifier reads in one query."""

_GENERIC_DENIAL = "No such thing."


class Task(StrEnum):
    """The head that answers a query."""

    STANCE = "stance"
    CORRECTNESS = "correctness"


class Query(NamedTuple):
    """An NLI pair: the sentences of a response, and a question followed by an answer."""

    task: Task
    sentences: tuple[str, ...]
    hypothesis: str


class Prediction(NamedTuple):
    """The probability of each class, and for each sentence that it decides the stance."""

    probabilities: list[float]
    evidence: list[float]


def build_stance_query(sentences: Sequence[str], question: str, correction: str | None) -> Query:
    """Build the query for a response's stance.

    Args:
        sentences: The response, from `split_sentences`.
        question: The question.
        correction: The reference of a conflict row, which says what is false in the question.
            None for a clean row: its stance must not depend on whether the answer is right.
    """
    hypothesis = normalize_text(f"{question} {correction or _GENERIC_DENIAL}")
    return Query(Task.STANCE, tuple(sentences), hypothesis)


def build_correctness_query(sentences: Sequence[str], question: str, reference: str) -> Query:
    """Build the query for whether a response to a clean question means the same as `reference`."""
    return Query(Task.CORRECTNESS, tuple(sentences), normalize_text(f"{question} {reference}"))
