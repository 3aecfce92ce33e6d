"""Judge whether a response accepts its question's premise and matches the reference."""

from judges.base import Judge
from judges.conflict.verdicts import ConflictCase, ConflictVerdict
from judges.settings import JudgeSettings

ConflictJudge = Judge[ConflictCase, ConflictVerdict]


def conflict_judge(settings: JudgeSettings) -> ConflictJudge:
    """Return the local judge or an LLM judge, as `settings.judge` selects."""
    if settings.is_local:
        from judges.conflict.local_judge import LocalConflictJudge

        if settings.llm_judge is None:
            return LocalConflictJudge(settings)
        from judges.conflict.escalation import EscalatingConflictJudge

        return EscalatingConflictJudge(LocalConflictJudge(settings), settings.llm_judge, settings)
    from judges.conflict.llm_judge import LlmConflictJudge

    return LlmConflictJudge(settings)
