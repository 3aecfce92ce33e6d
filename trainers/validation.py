"""Compute a task's metrics on validation responses, and track the metric that selects a model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from faithful_core.errors import MAX_FAILURE_PERCENT, UserError, exceeds_failure_budget
from lmms_eval_tasks.benchmark import Benchmark, Scorer
from lmms_eval_tasks.metrics import DIAGNOSTIC_METRICS
from lmms_eval_tasks.registry import TaskSpec
from lmms_eval_tasks.responses import Response
from lmms_eval_tasks.scoring import judge_responses
from trainers.config import TrainingConfig
from trainers.data.examples import Example, build_benchmark_rows

logger = logging.getLogger(__name__)


class TaskEvaluator:
    """Judges responses to the validation prompts as evaluation does.

    Raises:
        UserError: On construction, if a row is invalid or the judge is unavailable.
    """

    def __init__(
        self, benchmark: Benchmark, scorer: Scorer[Any], prompts: Sequence[Example]
    ) -> None:
        self._benchmark, self._scorer = benchmark, scorer
        try:
            self._rows = build_benchmark_rows(benchmark, prompts)
            scorer.check(self._rows)
        except UserError as error:
            raise UserError(
                f"{error}\nTo validate without the task's metrics, pass --eval_task_metrics false."
            ) from error

    def compute_metrics(self, responses: Sequence[Response]) -> dict[str, float]:
        """Return the task's metrics, or only its diagnostics if too many rows have no verdict."""
        rows = [
            row.with_columns(**response.to_columns())
            for row, response in zip(self._rows, responses, strict=True)
        ]
        judgements = judge_responses(self._scorer, rows)
        estimates = self._benchmark.compute_metrics(
            [*map(self._benchmark.make_sample, rows, judgements)]
        )
        names = list(estimates)
        errors = [judgement.error for judgement in judgements if judgement.error]
        if exceeds_failure_budget(len(errors), len(rows)):
            logger.warning(
                "%d of %d validation rows have no verdict, which is over %d%%, so the task's "
                "metrics are omitted. The first cause: %s",
                *(len(errors), len(rows), MAX_FAILURE_PERCENT, errors[0]),
            )
            names = [metric.name for metric in DIAGNOSTIC_METRICS if metric.name in estimates]
        return {name: estimates[name].value for name in names}


def check_metric_name(
    config: TrainingConfig, trainer_metrics: Sequence[str], task: TaskSpec | None
) -> None:
    """Raise `UserError` if validation cannot compute `--metric_for_best_model`."""
    patterns = [*trainer_metrics, *(one.name for one in (task.benchmark.metrics if task else ()))]
    name = str(config.metric_for_best_model).removeprefix("eval_")
    is_valid = any(fnmatchcase(name, pattern) for pattern in patterns)
    config.check_flag("metric_for_best_model", is_valid, f"one of {', '.join(patterns)}")


@dataclass
class ModelSelector:
    """Compares each evaluation with the best earlier one, for early stopping and checkpoints.

    Attributes:
        state: JSON data that checkpoints store. It counts the evaluations without an improvement.
    """

    config: TrainingConfig
    state: dict[str, Any]

    @property
    def should_stop(self) -> bool:
        """Whether `--early_stopping_patience` consecutive evaluations brought no improvement."""
        limit = self.config.early_stopping_patience
        return limit is not None and self.state.get("unimproved_evaluations", 0) >= limit

    def record_evaluation(self, metrics: Mapping[str, float], best_value: float | None) -> bool:
        """Update the early stopping count, and return whether `metrics` exceed `best_value`."""
        name = "eval_" + str(self.config.metric_for_best_model).removeprefix("eval_")
        if name not in metrics:
            raise UserError(
                f"--metric_for_best_model: validation did not compute {name}. It computed: "
                f"{', '.join(metrics)}."
            )
        sign = 1 if self.config.greater_is_better else -1
        gain = float("inf") if best_value is None else sign * (metrics[name] - best_value)
        is_improved = gain > self.config.early_stopping_threshold
        count = self.state.get("unimproved_evaluations", 0)
        self.state["unimproved_evaluations"] = 0 if is_improved else count + 1
        return gain > 0
