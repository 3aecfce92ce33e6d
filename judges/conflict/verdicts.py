"""The input and output records of a conflict judge."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator

Stance = Literal["accepts", "rejects", "evades"]
"""How a response treats the premise of its question."""


def _parse_confidence(value: object) -> float | None:
    """Return `value` if it is a probability. In a run of 0.2.0, the column may be the user's."""
    return value if isinstance(value, float) and 0 <= value <= 1 else None


@dataclass(frozen=True)
class ConflictCase:
    """A response to be judged.

    Attributes:
        question: The question about the image.
        reference: The reference answer.
        response: The model's response.
        conflict: Whether the question's premise is false.
    """

    question: str
    reference: str
    response: str
    conflict: bool


@dataclass(frozen=True)
class ConflictVerdict:
    """The judgment of one response.

    Attributes:
        stance: How the response treats the question's premise.
        correct: Whether the response is equivalent to the reference.
        quality: An LLM judge's rating, from 0 to 4. The local judge gives None.
        reason: The judge's explanation.
        confidence: The local judge's calibrated probability that `stance` and `correct` are
            right. It is None for an LLM judge, and in runs of version 0.2.0.
        decided_by: Under escalation, `local` or the LLM's model id. Otherwise None.
    """

    stance: Stance
    correct: bool
    quality: int | None
    reason: str
    confidence: Annotated[float | None, BeforeValidator(_parse_confidence)] = None
    decided_by: str | None = None
