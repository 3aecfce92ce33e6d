"""Snapshot of the local chart judge's output, tied to `JUDGE_VERSION`. To regenerate it:

    python -m tests.judges.charts.verdict_snapshot

The command adds and removes cases freely. It exits with an error if the output for a recorded case
changed and `JUDGE_VERSION` did not. Reasons are explanatory text and are not recorded.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from judges.charts.answers.extraction import extract_answer, get_chart_labels
from judges.charts.claims import ChartCase, ChartVerdict
from judges.charts.local import LocalChartJudge
from judges.charts.version import JUDGE_VERSION
from judges.settings import JudgeSettings
from lmms_eval_tasks.charts.generator.questions import generate_questions
from lmms_eval_tasks.charts.generator.tables import generate_charts
from tests.judges.charts.labelled_phrasings import load_phrasings

SNAPSHOT_PATH = Path(__file__).with_suffix(".json")
REGENERATE_COMMAND = "python -m tests.judges.charts.verdict_snapshot"

_TOLERANCES = (0.15, 0.0)


def load_cases() -> dict[str, ChartCase]:
    """Return the snapshot's cases, keyed by a hash of their content."""
    cases = [*(phrasing.case for phrasing in load_phrasings()), *_generate_cases()]
    return {
        _hash_value(
            [case.response, case.question, case.evidence.model_dump(exclude_defaults=True)]
        ): case
        for case in cases
    }


def compute_outputs(cases: dict[str, ChartCase]) -> dict[str, str]:
    """Return each case's verdicts as +, - and ?, and a hash of its claims, checks and answer."""
    judges = [LocalChartJudge(JudgeSettings(tolerance=tolerance)) for tolerance in _TOLERANCES]
    markers = {"supported": "+", "unsupported": "-", "uncertain": "?"}
    outputs = {}
    for case_id, case in cases.items():
        claims = []
        for judge in judges:
            (result,) = judge.judge([case])
            assert isinstance(result, ChartVerdict), result
            claims.append([claim.model_dump(exclude={"reason"}) for claim in result.claims])
        answer = extract_answer(case.response, case.question, get_chart_labels(case.evidence))
        verdicts = "".join(markers[claim["verdict"]] for claim in claims[0])
        outputs[case_id] = f"{verdicts} {_hash_value([claims, answer])}"
    return outputs


def find_changed_cases(recorded: dict[str, str], outputs: dict[str, str]) -> list[str]:
    """Return the IDs of the cases that both mappings have, with different outputs."""
    return [key for key, output in outputs.items() if recorded.get(key, output) != output]


def write_snapshot(path: Path, version: str, outputs: dict[str, str]) -> None:
    """Replace the snapshot at `path`. Exit instead if outputs changed under the same `version`."""
    snapshot = json.loads(path.read_text("utf-8"))
    changed = find_changed_cases(snapshot["outputs"], outputs)
    if changed and snapshot["version"] == version:
        raise SystemExit(
            f"The output changed for {len(changed)} cases, but JUDGE_VERSION is still {version!r}. "
            "Change it in judges/charts/version.py, or revert the change in behaviour."
        )
    text = json.dumps({"version": version, "outputs": outputs}, indent=0)
    path.write_text(f"{text}\n", "utf-8")


def _generate_cases() -> Iterator[ChartCase]:
    for seed, chart in enumerate(generate_charts("train", 40, seed=0)):
        for example in generate_questions(chart, Random(seed), 3):
            yield ChartCase(example.explanation, chart, example.question)
            yield ChartCase(example.unfaithful_explanation, chart, example.question)


def _hash_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


if __name__ == "__main__":
    write_snapshot(SNAPSHOT_PATH, JUDGE_VERSION, compute_outputs(load_cases()))
