"""The optional presentation of the benchmark."""

from lmms_eval_tasks.registry import find_benchmark
from lmms_eval_tasks.view import View

VIEW = View(
    benchmark=find_benchmark("counting"),
    headline={"count_accuracy": "responses that state the true count"},
    tables={"results": ["count_accuracy"]},
    input_fields={"question": "Question", "object_count": "True count"},
    verdict_fields={"stated_count": "Stated count"},
    is_success=lambda sample: sample.verdict.correct,
)
