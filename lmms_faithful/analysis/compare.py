"""Compare runs: score tables, paired differences from a baseline, and flipped rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from faithful_core.errors import InvalidArgumentError, UserError
from faithful_core.files import write_outputs
from faithful_core.plotting import FigureFormat, Plot, render_plots
from lmms_eval_tasks.registry import find_view
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.view import View
from lmms_faithful.analysis.breakdown import Breakdown
from lmms_faithful.analysis.comparison_tables import (
    build_difference_table,
    build_flip_count_table,
    build_flipped_row_table,
    build_score_tables,
    list_judges,
)
from lmms_faithful.analysis.pairing import Difference, FlippedRow, Pairing
from lmms_faithful.analysis.run_grouping import ComparisonEntry, group_runs
from lmms_faithful.reporting.run_warnings import find_run_warnings
from lmms_faithful.reporting.tables import Table, render_tables
from lmms_faithful.run_sources import (
    RunSource,
    StrPath,
    describe_judge_difference,
    load_scored_runs,
    match_row_indices,
)

_MAX_DECIMALS = 10
_UNPAIRED_HINT = "For a table without differences, pass --unpaired."


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. The first of `entries` is the baseline."""

    view: View
    entries: list[ComparisonEntry]
    paired: bool
    differences: list[Difference]
    flips: list[FlippedRow]
    breakdown: Breakdown | None = None
    decimals: int = 2

    def build_tables(self) -> list[Table]:
        """Return the tables of the main scores, their differences and the flipped row counts."""
        tables = self._build_metric_tables(self.view.tables, "differences")
        if self.flips:
            tables.append(build_flip_count_table(self.entries[0], self.flips))
        return self._finish_tables(tables)

    def collect_notes(self) -> list[str]:
        """Return warnings about unjudged or truncated rows, and about runs that are not paired."""
        notes = [
            f"{run.directory}: {warning}"
            for entry in self.entries
            for trial in entry.trials
            for run in trial.values()
            for warning in find_run_warnings(run)
        ]
        if len(self.entries) == 1 < len(self.entries[0].judges):
            notes.append(
                "Not paired: these are the same responses under different judges. For the "
                "agreement of the judges, run `lmms-faithful audit RUN OTHER_RUN`."
            )
        return notes

    def save(self, directory: Path, figure_format: FigureFormat = "png") -> None:
        """Write the figures, and every table as Markdown, CSV and LaTeX, to `directory`."""
        write_outputs(directory, self.render_files(figure_format))

    def render_files(self, figure_format: FigureFormat = "png") -> dict[str, str | bytes]:
        """Return the content of each file that `save` writes, by file name."""
        tables = self._build_metric_tables(self.view.tables, "differences")
        tables += self._build_metric_tables(self.view.breakdowns, "differences_by_type")
        if self.paired and len(self.entries) > 1:
            tables.append(build_flip_count_table(self.entries[0], self.flips))
            tables.append(build_flipped_row_table(self.entries[0], self.flips))
        plots = render_plots(self._build_plots(), figure_format)
        return render_tables(self._finish_tables(tables)) | plots

    def _finish_tables(self, tables: list[Table]) -> list[Table]:
        """Append the tables of the breakdown, and apply `decimals`."""
        breakdown_tables = self.breakdown.build_tables() if self.breakdown else []
        return [table.with_decimals(self.decimals) for table in (*tables, *breakdown_tables)]

    def _build_metric_tables(
        self, metrics_by_table: Mapping[str, Sequence[str]], difference_table_name: str
    ) -> list[Table]:
        tables = list(
            build_score_tables(
                self.view, self.entries, metrics_by_table, highlight_best=self.paired
            )
        )
        metrics = {metric for names in metrics_by_table.values() for metric in names}
        differences = [item for item in self.differences if item.metric.name in metrics]
        if differences:
            baseline = self.entries[0]
            tables.append(
                build_difference_table(difference_table_name, self.view, baseline, differences)
            )
        return tables

    def _build_plots(self) -> Iterator[Plot]:
        for number, judge in enumerate(list_judges(self.entries), 1):
            scores = {
                entry.legend_label: {
                    metric: error_bar
                    for metric in self.view.metrics
                    if (error_bar := entry.compute_error_bar(metric, judge))
                }
                for entry in self.entries
                if judge in entry.judges
            }
            for plot in self.view.plot_comparison(scores):
                yield plot if number == 1 else replace(plot, name=f"{plot.name}_judge_{number}")


def compare(
    runs: Iterable[RunSource | tuple[str, RunSource]] | Mapping[str, RunSource],
    *,
    output: StrPath | None = None,
    baseline: str | None = None,
    task: str | None = None,
    paired: bool = True,
    figure_format: FigureFormat = "png",
    metrics: Sequence[str] | None = None,
    by: str | None = None,
    decimals: int = 2,
) -> Comparison:
    """Tabulate runs, and compute each one's paired differences from the baseline.

    Args:
        runs: Runs or directories that contain runs, each optionally with a name. Runs with the
            same name are aggregated as seeds, as are unnamed runs that differ only in their seed.
        output: A directory for all tables and figures.
        baseline: The label of the entry that the others are paired with. Default: the first.
        task: Compare only the runs of this task or benchmark.
        paired: If False, compute no differences, and accept runs with different rows or judges.
        figure_format: png, svg or pdf.
        metrics: The metrics of a single results table, instead of the benchmark's tables.
        by: A column of the rows. Each of its values gets its own scores and differences.
        decimals: The decimal places in Markdown and LaTeX. CSV is never rounded.

    Raises:
        UserError: `paired` is true, and two runs have different rows or no judge in common.
    """
    if not 0 <= decimals <= _MAX_DECIMALS:
        raise InvalidArgumentError("decimals", f"must be in [0, {_MAX_DECIMALS}], got {decimals}.")
    entries = group_runs(_load_runs(runs.items() if isinstance(runs, Mapping) else runs, task))
    labels = [entry.label for entry in entries]
    if baseline is not None and baseline not in labels:
        raise InvalidArgumentError(
            "baseline", f"no run is labelled {baseline!r}. Choose from: {'; '.join(labels)}."
        )
    entries.sort(key=lambda entry: entry.label != baseline)
    view = find_view(entries[0].first_run.record.benchmark)
    if metrics:
        view = _select_metrics(view, metrics, entries)
    pairings = [
        Pairing(view, entries[0], entry, judge)
        for entry in (entries[1:] if paired else ())
        for judge in _find_common_judges(entries[0], entry)
    ]
    differences = [item for pairing in pairings for item in pairing.compute_differences()]
    flips = [flip for pairing in pairings for flip in pairing.find_flipped_rows()]
    breakdown = None
    if by is not None:
        metric_names = list(metrics or dict.fromkeys([*view.headline, *view.tables["results"]]))
        breakdown = Breakdown(view, entries, pairings, by, metric_names)
    comparison = Comparison(view, entries, paired, differences, flips, breakdown, decimals)
    if output is not None:
        comparison.save(Path(output), figure_format)
    return comparison


def _select_metrics(view: View, metrics: Sequence[str], entries: Sequence[ComparisonEntry]) -> View:
    """Return a copy of `view` whose only table has `metrics`."""
    runs = [run for entry in entries for trial in entry.trials for run in trial.values()]
    available = [name for name in view.metrics if any(name in run.metrics for run in runs)]
    if missing := [name for name in metrics if name not in available]:
        raise InvalidArgumentError(
            "metrics", f"no run has {', '.join(missing)}. Choose from: {', '.join(available)}."
        )
    return replace(view, tables={"results": metrics}, breakdowns={})


def _load_runs(
    sources: Iterable[RunSource | tuple[str, RunSource]], task: str | None
) -> list[tuple[str | None, Run]]:
    """Return the scored runs of `task` with their names. They must be of one benchmark."""
    named_sources = (source if isinstance(source, tuple) else (None, source) for source in sources)
    all_runs = [(name, run) for name, source in named_sources for run in load_scored_runs(source)]
    if not all_runs:
        raise InvalidArgumentError("runs", "there is no run to compare.")
    task_names = ", ".join(sorted({run.record.task for _, run in all_runs}))
    runs = [
        (name, run)
        for name, run in all_runs
        if task in (None, run.record.task, run.record.benchmark)
    ]
    if not runs:
        raise InvalidArgumentError("task", f"there is no run of {task!r}. Found: {task_names}.")
    if len({run.record.benchmark for _, run in runs}) > 1:
        raise UserError(
            f"These runs are of different benchmarks: {task_names}. Choose one with --task."
        )
    return runs


def _find_common_judges(baseline: ComparisonEntry, entry: ComparisonEntry) -> list[str]:
    """Return the judges under which the entries can be paired, or raise `UserError`."""
    first, second = baseline.first_run, entry.first_run
    try:
        match_row_indices(first, second)
    except UserError as error:
        raise UserError(f"{error} {_UNPAIRED_HINT}") from None
    if judges := [judge for judge in baseline.judges if judge in entry.judges]:
        return judges
    raise UserError(
        f"Cannot pair {first.directory} with {second.directory}: they have different judges "
        f"({describe_judge_difference(first.record, second.record)}), which could itself cause a "
        "difference. Score both with one judge: `lmms-faithful score RUN --judge NAME`. "
        f"{_UNPAIRED_HINT}"
    )
