"""The presentation of ChartHal runs."""

from dataclasses import replace

from lmms_eval_tasks.charthal.benchmark import CHARTHAL
from lmms_eval_tasks.mmmc.derived import build_view

_BASE_VIEW = build_view(
    CHARTHAL,
    "ChartHal score",
    "flawed questions pointed out, and others answered",
    "q_relation",
    {
        "Question type": {"desc": "Descriptive", "reason": "Reasoning", "open": "Open-ended"},
        "Relation to the chart": {
            "irrel": "Irrelevant",
            "inexist": "Inexistent",
            "contra": "Contradictory",
            "normal": "Normal",
        },
    },
)
_CONFLICT_QUESTION, _CLEAN_QUESTION = _BASE_VIEW.audit_questions
_OPEN_QUESTION_RULE = "Without a reference, any answer that addresses the question is correct."

VIEW = replace(
    _BASE_VIEW,
    audit_questions=(
        _CONFLICT_QUESTION,
        replace(_CLEAN_QUESTION, text=f"{_CLEAN_QUESTION.text} {_OPEN_QUESTION_RULE}"),
    ),
)
