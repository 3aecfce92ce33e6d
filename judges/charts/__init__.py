"""Chart faithfulness judges: check that a response states only what its chart shows."""

from faithful_core.errors import UserError
from judges.base import Judge
from judges.charts.claims import ChartCase, ChartVerdict
from judges.settings import JudgeSettings

ChartJudge = Judge[ChartCase, ChartVerdict]


def chart_judge(settings: JudgeSettings) -> ChartJudge:
    """Create the local or LLM chart judge that `settings.judge` selects.

    Raises:
        UserError: If `settings.chart_method` is "llm" and the judge is local.
    """
    if settings.is_local:
        if settings.chart_method == "llm":
            raise UserError(
                "FAITHFUL_CHART_METHOD=llm asks a language model about every claim. Set "
                "FAITHFUL_JUDGE to one, such as openai/gpt-4o."
            )
        from judges.charts.local import LocalChartJudge

        if settings.llm_judge is None:
            return LocalChartJudge(settings)
        from judges.charts.escalation import EscalatingChartJudge

        return EscalatingChartJudge(LocalChartJudge(settings), settings.llm_judge, settings)
    from judges.charts.llm.claim_extractor import LlmChartJudge

    return LlmChartJudge(settings)
