"""Send the claims that the local chart judge leaves undecided to an LLM.

If the LLM fails, the row is unjudged. It never falls back to the local judge's doubtful verdict.
"""

from collections.abc import Sequence
from typing import Any

from judges.base import Failure, Judge, combine_judge_descriptions
from judges.charts.claims import ChartCase, ChartVerdict, Claim
from judges.charts.llm.claim_extractor import LlmChartJudge
from judges.settings import LOCAL, JudgeSettings


class EscalatingChartJudge:
    """A chart judge that asks the LLM `model` about what the local judge leaves undecided.

    A response's uncertain claims take one request. A response that the local judge cannot read,
    such as one in another language, is judged by the LLM alone.
    """

    def __init__(
        self, local: Judge[ChartCase, ChartVerdict], model: str, settings: JudgeSettings
    ) -> None:
        self._local = local
        self._model = model
        self._llm = LlmChartJudge(settings, model)
        self.usage = self._llm.usage

    def describe(self) -> dict[str, Any]:
        """Return the settings of both judges."""
        escalation = {"model": self._model, **self._llm.describe()}
        return combine_judge_descriptions(self._local.describe(), escalation)

    def check(self) -> None:
        """Raise unless both judges are available."""
        self._local.check()
        self._llm.check()

    def judge(self, cases: Sequence[ChartCase]) -> list[ChartVerdict | Failure]:
        """Return a verdict whose claims have `decided_by` for each case, or a `Failure`."""
        results = list(self._local.judge(cases))
        unread_indices: list[int] = []
        claims_by_index: dict[int, list[Claim]] = {}
        for index, result in enumerate(results):
            if isinstance(result, Failure):
                unread_indices.append(index)
                continue
            claims = [self._assign_claim(claim) for claim in result.claims]
            results[index] = ChartVerdict(claims=tuple(claims))
            if any(claim.verdict == "uncertain" for claim in claims):
                claims_by_index[index] = claims

        decided = self._llm.decide_excerpts(
            [(cases[index], claims) for index, claims in claims_by_index.items()]
        )
        for index, result in zip(claims_by_index, decided, strict=True):
            results[index] = result
        judged = self._llm.judge([cases[index] for index in unread_indices])
        for index, result in zip(unread_indices, judged, strict=True):
            if isinstance(result, ChartVerdict):
                claims = [claim.replace(decided_by=self._model) for claim in result.claims]
                result = ChartVerdict(claims=tuple(claims))
            results[index] = result
        return results

    def _assign_claim(self, claim: Claim) -> Claim:
        """Set `decided_by`. An escalated claim loses its checks, or `recheck` would undo it."""
        if claim.verdict != "uncertain":
            return claim.replace(decided_by=LOCAL)
        return claim.replace(decided_by=self._model, checks=(), cells=(), corrections=())
