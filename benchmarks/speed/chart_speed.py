"""Measure the local chart scorer's responses per CPU-second, from CSV text to sample verdicts.

    python -m benchmarks.speed.chart_speed DATA [--limit N]

The responses are GPT-4o's explanations in DATA/chartqa. Each has a different table and is judged
once. The time covers reading the table, identifying the language, judging the claims, rechecking
them at the standard tolerances and grading the answer. The first rows load the language model and
the lexicon, and are timed apart.
"""

import argparse
import time
from pathlib import Path
from typing import Any

from judges.settings import LOCAL, JudgeSettings
from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS
from lmms_eval_tasks.data.readers import convert_records_to_rows
from tests.support.chart_agreement import read_jsonl

_WARMUP_ROW_COUNT = 10
_COLUMNS = ("question", "answer", "response", "table")


def measure_cpu_seconds(records: list[dict[str, Any]]) -> float:
    """Validate and judge `records`, and return the CPU time."""
    start = time.process_time()
    rows = CHART_FAITHFULNESS.validate_rows(convert_records_to_rows(records, None))
    CHART_FAITHFULNESS.create_scorer(JudgeSettings(judge=LOCAL)).judge(rows)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    records = [
        {column: record[column] for column in _COLUMNS}
        for record in read_jsonl(arguments.data / "chartqa" / "explanations.jsonl")
        if not record["table_suspect"]
    ]
    warmup_seconds = measure_cpu_seconds(records[:_WARMUP_ROW_COUNT])
    records = records[_WARMUP_ROW_COUNT:][: arguments.limit]
    seconds = measure_cpu_seconds(records)
    print(
        f"{len(records)} responses in {seconds:.2f} CPU-seconds: {len(records) / seconds:.0f} a "
        f"second, after {warmup_seconds:.2f} s for the first {_WARMUP_ROW_COUNT}"
    )


if __name__ == "__main__":
    main()
