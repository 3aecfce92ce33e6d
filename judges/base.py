"""The `Judge` protocol, and the records that all judges share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

Case = TypeVar("Case", contravariant=True)
Verdict = TypeVar("Verdict", covariant=True)


@dataclass(frozen=True)
class Failure:
    """The result of an unjudged case. It is counted and shown, never scored or cached."""

    error: str


class Usage(BaseModel):
    """A judge's calls, cache hits and tokens. `cost` is in US dollars, or None if unknown."""

    calls: int = 0
    cached: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None

    def add_tokens(self, prompt_tokens: int, completion_tokens: int, cost: float | None) -> None:
        """Add the tokens and the cost of one call."""
        self.prompt_tokens += prompt_tokens
        self.completion_tokens += completion_tokens
        if cost is not None:
            self.cost = (self.cost or 0) + cost


class Judge(Protocol[Case, Verdict]):
    """Maps cases to verdicts. Construction is cheap: models and clients load on first use."""

    @property
    def usage(self) -> Usage:
        """The cumulative usage of this judge."""

    def describe(self) -> dict[str, Any]:
        """Return all settings that affect a verdict, as JSON, with no API key or local path."""

    def check(self) -> None:
        """Raise `JudgeUnavailable` now if judging would fail later."""

    def judge(self, cases: Sequence[Case]) -> Sequence[Verdict | Failure]:
        """Return a verdict or a `Failure` for each case, in order."""


def combine_judge_descriptions(local: dict[str, Any], escalation: dict[str, Any]) -> dict[str, Any]:
    """Describe a local judge with escalation. `prompts` is at the top, as for an LLM judge."""
    llm_settings = {name: value for name, value in escalation.items() if name != "prompts"}
    return {**local, "prompts": escalation["prompts"], "escalation": llm_settings}
