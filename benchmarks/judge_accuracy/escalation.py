"""Print agreement against LLM calls under escalation, with a mock LLM that returns the label.

    python -m benchmarks.judge_accuracy.escalation [--split dev]

The mock is never wrong, so the figures are upper bounds for a real LLM. Calls are a fraction of the
LLM judge's minimum: two per MMMC row, and one per chart response. Choose a threshold on `dev`.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.figures import print_measurement
from benchmarks.judge_accuracy.labelled_sets import (
    LabelledChartCase,
    format_agreement,
    load_chart_sets,
    load_conflict_sets,
    matches_chart_label,
    matches_conflict_label,
)
from judges.charts import chart_judge
from judges.conflict import conflict_judge
from judges.conflict.escalation import EscalatingConflictJudge
from judges.settings import LOCAL, JudgeSettings
from tests.support.conflict_labels import LabelledCase
from tests.support.mock_llm_server import MockLlmServer, RecordedCall

MODEL = "oracle"
THRESHOLDS = (0, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)


def create_settings(server: MockLlmServer, cache_directory: str, **options: Any) -> JudgeSettings:
    """Return settings that escalate to `server`."""
    return JudgeSettings(
        judge=LOCAL,
        escalation_judge=MODEL,
        api_base=server.url,
        cache_dir=Path(cache_directory),
        judge_args={"api_key": "mock-key"},
        progress=False,
        **options,
    )


def measure_conflict_curve(name: str, rows: Sequence[LabelledCase]) -> None:
    """Print the agreement and the fraction of calls at each threshold."""
    row_by_text = {(row.case.question, row.case.response): row for row in rows}

    def reply_with_label(call: RecordedCall) -> dict[str, Any]:
        row = row_by_text[call.data["question"], call.data["response"]]
        if "reference" in call.data:
            return {"reason": "Label.", "quality": 4 if row.correct else 2}
        other_stance = "evades" if row.correct is False else "rejects"
        stance = row.stance or (other_stance if row.hallucinated is False else "accepts")
        return {"reason": "Label.", "stance": stance}

    cases = [row.case for row in rows]
    local = conflict_judge(JudgeSettings(judge=LOCAL, escalation_judge=None))
    with MockLlmServer(reply_with_label) as server, tempfile.TemporaryDirectory() as directory:
        for threshold in THRESHOLDS:
            settings = create_settings(server, directory, escalation_threshold=threshold)
            judge = EscalatingConflictJudge(local, MODEL, settings)
            matches = list(map(matches_conflict_label, rows, judge.judge(cases)))
            call_fraction = (judge.usage.calls + judge.usage.cached) / (2 * len(row_by_text))
            print_measurement(
                f"{name}, threshold {threshold}",
                f"{format_agreement(matches)} with {call_fraction:.1%} of the calls",
            )


def measure_chart_curve(name: str, rows: Sequence[LabelledChartCase]) -> None:
    """Print the agreement without and with escalation. Claims have no confidence to vary."""
    is_supported_by_text = {row.case.response: row.is_supported for row in rows}

    def reply_with_label(call: RecordedCall) -> dict[str, Any]:
        response = call.data["response"]
        if "claims" not in call.data:
            return {"claims": []}
        verdict = "supported" if is_supported_by_text[response] else "unsupported"
        return {"verdicts": [{"reason": "Label.", "verdict": verdict}] * len(call.data["claims"])}

    with MockLlmServer(reply_with_label) as server, tempfile.TemporaryDirectory() as directory:
        for label, settings in (
            ("local", JudgeSettings(judge=LOCAL, escalation_judge=None)),
            ("escalated", create_settings(server, directory)),
        ):
            results = chart_judge(settings).judge([row.case for row in rows])
            agreement = format_agreement(list(map(matches_chart_label, rows, results)))
            print_measurement(
                f"{name}, {label}",
                f"{agreement} with {len(server.calls) / len(rows):.1%} of the calls",
            )


def main() -> None:
    """Measure each labelled set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("test", "dev"), default="test", help="Tune on dev.")
    split = parser.parse_args().split
    for name, chart_rows in load_chart_sets(split).items():
        measure_chart_curve(name, chart_rows)
    for name, rows in load_conflict_sets(split).items():
        measure_conflict_curve(name, rows)


if __name__ == "__main__":
    main()
