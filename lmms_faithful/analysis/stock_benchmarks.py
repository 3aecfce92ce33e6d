"""lmms-eval's stock benchmarks: their metrics, their judge failures and their result files.

A stock judge that fails does not stop the evaluation. It produces a default score, which
`StockBenchmark.is_failure_score` recognizes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter, ValidationError

from faithful_core.errors import UserError, format_validation_error
from lmms_eval_tasks.data.readers import read_rows

_RESULTS_SUFFIX = "_results.json"
_SCORE_ADAPTER = TypeAdapter(FiniteFloat)


@dataclass(frozen=True)
class StockBenchmark:
    """A benchmark whose score is `aggregate` over the `metrics` of those `tasks` that were run.

    Attributes:
        is_failure_score: Whether a metric's value is what a failed judge produces.
        failure_description: What the benchmark does when its judge fails. None if it has no judge.
    """

    name: str
    tasks: Sequence[str]
    metrics: Sequence[str]
    aggregate: Callable[[Sequence[float]], float] = fmean
    is_failure_score: Callable[[float], bool] = lambda _: False
    failure_description: str | None = None


def _is_non_positive(score: float) -> bool:
    return score <= 0


HALLUSION_BENCH = StockBenchmark(
    "HallusionBench",
    ["hallusion_bench_image"],
    ["aAcc", "qAcc", "fAcc"],
    is_failure_score=_is_non_positive,
    failure_description="a failed judge counts every answer as wrong",
)
MM_VET = StockBenchmark(
    "MM-Vet",
    ["mmvet"],
    ["gpt_eval_score"],
    is_failure_score=_is_non_positive,
    failure_description="a failed judge scores every answer 0",
)

PAPER_BENCHMARKS = (
    HALLUSION_BENCH,
    StockBenchmark(
        "MMBench",
        ["mmbench_en_dev"],
        ["gpt_eval_score"],
        is_failure_score=lambda score: score <= 25,
        failure_description="a failed judge guesses, and this is no better than chance",
    ),
    StockBenchmark("MMStar", ["mmstar"], ["average"]),
    StockBenchmark("MMMU", ["mmmu_val"], ["mmmu_acc"]),
    StockBenchmark(
        "MathVista",
        [f"mathvista_testmini{prompt}" for prompt in ("", "_cot", "_solution", "_format")],
        ["llm_as_judge_eval"],
        is_failure_score=_is_non_positive,
        failure_description="a failed judge extracts no answer",
    ),
    StockBenchmark("OCRBench", ["ocrbench"], ["ocrbench_accuracy"]),
    StockBenchmark("AI2D", ["ai2d"], ["exact_match"]),
    MM_VET,
    StockBenchmark("MME", ["mme"], ["mme_perception_score", "mme_cognition_score"], sum),
)
"""The nine benchmarks on which the MMMC paper measures the alignment tax."""

OPTIONAL_BENCHMARKS = (
    StockBenchmark(
        "LLaVA-in-the-Wild",
        ["llava_in_the_wild"],
        ["gpt_eval_llava_all"],
        is_failure_score=lambda score: score == 100,
        failure_description="a failed judge gives both answers the same score, which yields 100",
    ),
    StockBenchmark(
        "CharXiv",
        ["charxiv_val_descriptive", "charxiv_val_reasoning"],
        ["descriptive_acc", "reasoning_acc"],
        is_failure_score=_is_non_positive,
        failure_description="a failed judge's -1 is averaged in",
    ),
)
"""Benchmarks that are reported if present, because their judges also fail silently."""


class MetricKey(NamedTuple):
    """A metric of an lmms-eval task, without the name of its filter."""

    task: str
    metric: str


class MetricResult(NamedTuple):
    """A metric's value, the number of evaluated rows if it is known, and the result file."""

    value: float
    row_count: int | None
    path: Path


@dataclass
class ModelResults:
    """All results of one model."""

    label: str
    metrics: dict[MetricKey, MetricResult] = field(default_factory=dict)


class _ResultFile(BaseModel):
    results: dict[str, dict[str, Any]]
    model_name: str | None = None
    sample_counts: dict[str, dict[str, int]] = Field(default={}, alias="n-samples")


def read_model_results(path: Path, name: str | None) -> list[ModelResults]:
    """Read the results of each model at or under `path`. The newest result of a task is used.

    Raises:
        UserError: A file is invalid, or `name` is given and `path` contains several models.
    """
    models: dict[str, ModelResults] = {}
    for file_path in [path] if path.is_file() else _find_result_files(path):
        content = _parse_result_file(file_path)
        label = content.model_name or file_path.resolve().parent.name
        metrics = models.setdefault(label, ModelResults(name or label)).metrics
        for task, scores in content.results.items():
            row_count = content.sample_counts.get(task, {}).get("effective")
            for metric_and_filter, raw_value in scores.items():
                key = MetricKey(task, metric_and_filter.partition(",")[0])
                try:  # lmms-eval serializes some numpy scalars as strings.
                    value = _SCORE_ADAPTER.validate_python(raw_value)
                except ValidationError:
                    metrics.pop(key, None)
                else:
                    metrics[key] = MetricResult(value, row_count, file_path)
    if name and len(models) > 1:
        raise UserError(
            f"{path} contains the results of {len(models)} models ({', '.join(models)}), so it "
            f"cannot be named {name!r}. Pass the directory of one model."
        )
    return list(models.values())


def count_judge_failures(key: MetricKey, result: MetricResult) -> int:
    """Count the rows of the `--log_samples` file with an empty `eval_model`: MM-Vet's failures."""
    timestamp = result.path.name.removesuffix(_RESULTS_SUFFIX)
    samples_path = result.path.with_name(f"{timestamp}_samples_{key.task}.jsonl")
    if not samples_path.is_file():
        return 0
    scores = (row.get(key.metric) for row in read_rows(samples_path))
    return sum(isinstance(score, dict) and score.get("eval_model") == "" for score in scores)


def _find_result_files(directory: Path) -> list[Path]:
    """Return the result files, oldest first, without tasks' `submissions/TASK_results.json`."""
    paths = [
        path
        for path in directory.rglob("*results.json")
        if path.name[0].isdigit() or path.name == "results.json"
    ]
    if not paths:
        raise UserError(f"{directory}: found no lmms-eval result file (DATE{_RESULTS_SUFFIX}).")
    return sorted(paths, key=lambda path: (path.name, path))


def _parse_result_file(path: Path) -> _ResultFile:
    try:
        return _ResultFile.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        cause = format_validation_error(error)
        raise UserError(f"{path}: not an lmms-eval result file ({cause}).") from None
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path}: cannot read the file ({error}).") from None
