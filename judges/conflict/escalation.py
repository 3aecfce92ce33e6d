"""Send the responses that the local MMMC judge is unsure of to an LLM.

If the LLM fails, the row is unjudged. It never falls back to the local judge's doubtful verdict.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from judges.base import Failure, Judge, combine_judge_descriptions
from judges.conflict.llm_judge import LlmConflictJudge
from judges.conflict.verdicts import ConflictCase, ConflictVerdict
from judges.settings import LOCAL, JudgeSettings


def needs_escalation(result: ConflictVerdict | Failure, threshold: float) -> bool:
    """Return whether the local judge could not read a case, or is less sure than `threshold`."""
    if isinstance(result, Failure):
        return True
    return result.confidence is not None and result.confidence < threshold


class EscalatingConflictJudge:
    """A conflict judge that asks the LLM `model` about the cases that `needs_escalation` selects.

    Its verdicts have no `quality`, whose mean over only the doubtful rows would mislead. `usage`
    counts only the LLM's calls.
    """

    def __init__(
        self, local: Judge[ConflictCase, ConflictVerdict], model: str, settings: JudgeSettings
    ) -> None:
        self._local = local
        self._model = model
        self._llm = LlmConflictJudge(settings, model)
        self._threshold = settings.escalation_threshold
        self.usage = self._llm.usage

    def describe(self) -> dict[str, Any]:
        """Return the settings of both judges, and the threshold."""
        escalation = {"model": self._model, "threshold": self._threshold, **self._llm.describe()}
        return combine_judge_descriptions(self._local.describe(), escalation)

    def check(self) -> None:
        """Raise unless both judges are available."""
        self._local.check()
        self._llm.check()

    def judge(self, cases: Sequence[ConflictCase]) -> list[ConflictVerdict | Failure]:
        """Return a verdict with `decided_by` for each case, or a `Failure`."""
        results = [_set_decided_by(result, LOCAL) for result in self._local.judge(cases)]
        indices = [
            index
            for index, result in enumerate(results)
            if needs_escalation(result, self._threshold)
        ]
        llm_results = self._llm.judge_without_rating([cases[index] for index in indices])
        for index, result in zip(indices, llm_results, strict=True):
            results[index] = _set_decided_by(result, self._model)
        return results


def _set_decided_by(result: ConflictVerdict | Failure, judge: str) -> ConflictVerdict | Failure:
    return result if isinstance(result, Failure) else replace(result, decided_by=judge)
