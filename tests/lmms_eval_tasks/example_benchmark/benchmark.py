"""Does a response state the number of objects in the image?"""

import re
from dataclasses import dataclass

from judges.base import Usage
from lmms_eval_tasks.benchmark import Benchmark, Judgement, RewardResult
from lmms_eval_tasks.data.splits import load_hub_or_local_split
from lmms_eval_tasks.metrics import DIAGNOSTIC_METRICS, Metric, is_judged, observe_percentage

DATA_VARIABLE = "FAITHFUL_COUNTING_DATA"


@dataclass(frozen=True)
class CountVerdict:
    stated_count: int | None
    correct: bool


class CountScorer:
    def __init__(self, settings):
        self.usage = Usage()

    def describe(self):
        return {"version": 1}

    def check(self, rows):
        """Accept all rows: this scorer needs no model."""

    def judge(self, rows):
        return [Judgement(judge_response(row["response"], row["object_count"])) for row in rows]


def judge_response(response, object_count):
    match = re.search(r"\d+", response)
    stated_count = int(match[0]) if match else None
    return CountVerdict(stated_count, correct=stated_count == object_count)


def load_rows(split):
    return load_hub_or_local_split("example/counting", None, DATA_VARIABLE, split)


def validate_rows(rows):
    return [row.with_columns(object_count=int(row.get_text("object_count"))) for row in rows]


COUNTING = Benchmark(
    name="counting",
    verdict_type=CountVerdict,
    metrics=[
        Metric(
            "count_accuracy",
            observe_percentage(lambda sample: sample.verdict.correct, among=is_judged),
            higher_is_better=True,
        ),
        *DIAGNOSTIC_METRICS,
    ],
    validate_rows=validate_rows,
    get_row_identity=lambda row: [row["question"], row["object_count"]],
    get_image_key=lambda row: row.get("image"),
    describe_outcome=lambda sample: "correct" if sample.verdict.correct else "miscounted",
    create_scorer=CountScorer,
    rewards={"exact_count": lambda row, verdict: RewardResult(float(verdict.correct))},
    default_task="counting",
    marker_columns=["object_count"],
    data_variables={DATA_VARIABLE: "counting"},
)
