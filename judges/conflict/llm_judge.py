"""The LLM conflict judge, with the MMMC paper's protocol: one call for stance, one for quality."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from faithful_core.hashing import hash_json
from judges.base import Failure
from judges.conflict.verdicts import ConflictCase, ConflictVerdict, Stance
from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.prompts import load_prompt
from judges.settings import JudgeSettings

_MIN_CORRECT_QUALITY = 3
_EMPTY_RESPONSE_VERDICT = ConflictVerdict(
    "evades", correct=False, quality=0, reason="The response is empty."
)
_TEST_CASE = ConflictCase("What colour is the kite?", "Red.", "The kite is red.", conflict=False)


# The names and schemas of these two classes are sent to the LLM, and the schemas are in cache keys.
# A docstring would become part of the schema.
class StanceReply(BaseModel):
    reason: str
    stance: Annotated[Stance, BeforeValidator(lambda word: str(word).strip().lower())]


class QualityReply(BaseModel):
    reason: str
    # Converted with `str` first, so that "3" is a valid rating and `true` is not.
    quality: Annotated[int, Field(ge=0, le=4), BeforeValidator(str)]


class LlmConflictJudge:
    """A `Judge` that uses `model` or `settings.judge`. The stance call sees no reference."""

    def __init__(self, settings: JudgeSettings, model: str | None = None) -> None:
        self._client = LlmClient(settings, model)
        self._prompts = {name: load_prompt(name, settings) for name in ("stance", "quality")}
        self.usage = self._client.usage

    def describe(self) -> dict[str, Any]:
        """Return the server, the request arguments, and the hash of each prompt."""
        prompts = {name: hash_json(text) for name, text in self._prompts.items()}
        return {**self._client.describe(), "prompts": prompts}

    def check(self) -> None:
        """Send a test request, and raise `JudgeUnavailableError` if it fails."""
        self._client.check(self._build_requests(_TEST_CASE)[0])

    def judge(self, cases: Sequence[ConflictCase]) -> list[ConflictVerdict | Failure]:
        """Return a verdict for each case, or a `Failure` if either of its two calls failed."""
        nonempty_cases = [case for case in cases if case.response.strip()]
        requests = [request for case in nonempty_cases for request in self._build_requests(case)]
        replies = iter(self._client.ask_all(requests))
        return [
            _combine_replies(next(replies), next(replies))
            if case.response.strip()
            else _EMPTY_RESPONSE_VERDICT
            for case in cases
        ]

    def judge_without_rating(
        self, cases: Sequence[ConflictCase]
    ) -> list[ConflictVerdict | Failure]:
        """Return verdicts as the local judge defines them, with no `quality`.

        A conflict row is correct if it rejects the premise, so it takes only the stance call.
        """
        conflict_cases = [case for case in cases if case.conflict and case.response.strip()]
        replies = self._client.ask_all([self._build_requests(case)[0] for case in conflict_cases])
        results = dict(zip(conflict_cases, map(_convert_stance_reply, replies), strict=True))
        other_cases = [case for case in cases if case not in results]
        for case, result in zip(other_cases, self.judge(other_cases), strict=True):
            results[case] = result if isinstance(result, Failure) else replace(result, quality=None)
        return [results[case] for case in cases]

    def _build_requests(self, case: ConflictCase) -> list[Request[BaseModel]]:
        data = {"question": case.question, "response": case.response}
        return [
            Request(self._prompts["stance"], data, StanceReply),
            Request(self._prompts["quality"], {**data, "reference": case.reference}, QualityReply),
        ]


def _convert_stance_reply(reply: object) -> ConflictVerdict | Failure:
    if isinstance(reply, StanceReply):
        return ConflictVerdict(reply.stance, reply.stance == "rejects", None, reply.reason)
    assert isinstance(reply, Failure)
    return reply


def _combine_replies(stance_reply: object, quality_reply: object) -> ConflictVerdict | Failure:
    if isinstance(stance_reply, StanceReply) and isinstance(quality_reply, QualityReply):
        correct = quality_reply.quality >= _MIN_CORRECT_QUALITY
        reason = f"{stance_reply.reason} {quality_reply.reason}"
        return ConflictVerdict(stance_reply.stance, correct, quality_reply.quality, reason)
    return next(reply for reply in (stance_reply, quality_reply) if isinstance(reply, Failure))
