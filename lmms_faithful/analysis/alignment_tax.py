"""The alignment tax: scores on stock benchmarks as percentages of the base model's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.files import write_outputs
from faithful_core.plotting import FigureFormat, render_plots
from lmms_faithful.analysis.stock_benchmarks import (
    HALLUSION_BENCH,
    MM_VET,
    OPTIONAL_BENCHMARKS,
    PAPER_BENCHMARKS,
    MetricKey,
    ModelResults,
    StockBenchmark,
    count_judge_failures,
    read_model_results,
)
from lmms_faithful.reporting.radar_chart import plot_radar_chart
from lmms_faithful.reporting.tables import Cell, NumericCell, Table, render_tables
from lmms_faithful.run_sources import StrPath


@dataclass(frozen=True)
class StockScore:
    """One model's score on one benchmark.

    Attributes:
        value: The score, or None if a result is missing.
        relative: The percentage of the base model's score, or None if either score is flagged.
        flag: Why the score cannot be compared, or None.
    """

    value: float | None
    relative: float | None
    flag: str | None


@dataclass(frozen=True)
class AlignmentTax:
    """The scores by benchmark name, then by model label. The base model is the first."""

    scores: dict[str, dict[str, StockScore]]

    @property
    def models(self) -> list[str]:
        """The model labels, starting with the base model's."""
        return list(next(iter(self.scores.values())))

    def build_table(self) -> Table:
        """Return a table with a row per benchmark: scores, percentages and flagged models."""
        base_model, *tuned_models = self.models
        rows: list[list[Cell]] = [
            [
                name,
                *(_make_cell(score.value, ".4g") for score in scores.values()),
                *(_make_cell(scores[model].relative, ".1f") for model in tuned_models),
                ", ".join(model for model, score in scores.items() if score.flag),
            ]
            for name, scores in self.scores.items()
        ]
        return Table(
            "alignment_tax",
            f"Alignment tax: scores, and each as a percentage of that of {base_model}.",
            ["Benchmark", *self.models, *(f"{model} (%)" for model in tuned_models), "Flagged"],
            rows,
        )

    def collect_notes(self) -> list[str]:
        """Return warnings about flagged scores, missing benchmarks and silent judge failures."""
        notes = [
            f"Flagged: {name} of {model}: {score.flag}."
            for name, scores in self.scores.items()
            for model, score in scores.items()
            if score.flag
        ]
        names = [benchmark.name for benchmark in PAPER_BENCHMARKS]
        if missing_names := [name for name in names if name not in self.scores]:
            notes.append(f"{self.models[0]} has no result for {', '.join(missing_names)}.")
        if judged_names := [
            benchmark.name
            for benchmark in PAPER_BENCHMARKS
            if benchmark.failure_description and benchmark.name in self.scores
        ]:
            notes.append(
                "A judge that failed on only some rows can leave a plausible score on "
                f"{', '.join(judged_names)}. Look for API errors in lmms-eval's log."
            )
        return notes

    def save(self, directory: Path, figure_format: FigureFormat = "png") -> None:
        """Write the table and the radar chart to `directory`."""
        percentages = {
            model: [scores[model].relative for scores in self.scores.values()]
            for model in self.models
        }
        plots = render_plots([plot_radar_chart(list(self.scores), percentages)], figure_format)
        write_outputs(directory, render_tables([self.build_table()]) | plots)


def alignment_tax(
    results: Iterable[StrPath | tuple[str, StrPath]] | Mapping[str, StrPath],
    *,
    output: StrPath | None = None,
    figure_format: FigureFormat = "png",
) -> AlignmentTax:
    """Compare tuned models with their base model on lmms-eval's stock benchmarks.

    Args:
        results: lmms-eval result files, or directories that contain them, each optionally with a
            name. The first is the base model's.
        output: A directory for the table and the radar chart.
        figure_format: png, svg or pdf.

    Raises:
        UserError: There are fewer than two models, or the base model has no known benchmark.
    """
    models = _read_models(results.items() if isinstance(results, Mapping) else results)
    scores = {
        benchmark.name: dict(_score_models(benchmark, keys, models))
        for benchmark in (*PAPER_BENCHMARKS, *OPTIONAL_BENCHMARKS)
        if (keys := _find_metric_keys(benchmark, models[0]))
    }
    if not scores:
        raise UserError(
            f"{models[0].label} has no result for any of the nine benchmarks. Evaluate it with "
            "`lmms-eval --tasks alignment_tax`."
        )
    tax = AlignmentTax(scores)
    if output is not None:
        tax.save(Path(output), figure_format)
    return tax


def _read_models(sources: Iterable[StrPath | tuple[str, StrPath]]) -> list[ModelResults]:
    """Return the results of at least two distinctly labelled models, the base model's first."""
    models: list[ModelResults] = []
    for source in sources:
        name, path = source if isinstance(source, tuple) else (None, source)
        source_models = read_model_results(Path(path), name)
        if not models and len(source_models) > 1:
            raise UserError(
                f"{path} contains the results of {len(source_models)} models, so the base model "
                "is not known. Pass the base model's directory first."
            )
        models += [model for model in source_models if model not in models]
    labels = [model.label for model in models]
    if len(set(labels)) < max(2, len(labels)):
        raise UserError(
            "Pass the results of a base model and of at least one other, each with a distinct "
            f"name, as in `base=results/base rl=results/rl`. Found: {', '.join(labels)}."
        )
    return models


def _find_metric_keys(benchmark: StockBenchmark, base: ModelResults) -> list[MetricKey]:
    keys = (MetricKey(task, metric) for task in benchmark.tasks for metric in benchmark.metrics)
    return [key for key in keys if key in base.metrics]


def _score_models(
    benchmark: StockBenchmark, keys: Sequence[MetricKey], models: Sequence[ModelResults]
) -> Iterator[tuple[str, StockScore]]:
    base, base_value = models[0], None
    for model in models:
        if any(key not in model.metrics for key in keys):
            yield model.label, StockScore(None, None, "a result that the base model has is missing")
            continue
        value = benchmark.aggregate([model.metrics[key].value for key in keys])
        flag = _find_flag(benchmark, keys, model, base)
        if model is base and not flag:
            base_value = value
        relative = 100 * value / base_value if base_value and not flag else None
        yield model.label, StockScore(value, relative, flag)


def _find_flag(
    benchmark: StockBenchmark, keys: Sequence[MetricKey], model: ModelResults, base: ModelResults
) -> str | None:
    """Return why the score of `model` cannot be compared with that of `base`, or None."""
    for key in keys:
        result, base_row_count = model.metrics[key], base.metrics[key].row_count
        if benchmark.is_failure_score(result.value):
            return f"{key.metric} is {result.value:g}: {benchmark.failure_description}"
        if benchmark is MM_VET and (failure_count := count_judge_failures(key, result)):
            return f"the judge failed on {failure_count} rows, and each was scored 0"
        if result.row_count and base_row_count and result.row_count != base_row_count:
            return f"it ran on {result.row_count:,} rows, and the base model on {base_row_count:,}"
    equals_base = all(model.metrics[key].value == base.metrics[key].value for key in keys)
    if benchmark is HALLUSION_BENCH and equals_base and model is not base:
        return (
            "it equals the base model's. The task reuses the verdicts that it finds in "
            "--output_path, so give each model a separate path"
        )
    return None


def _make_cell(value: float | None, format_spec: str) -> NumericCell | None:
    return None if value is None else NumericCell(value, format_spec=format_spec)
