"""The tables of a comparison: scores, paired differences and flipped rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from lmms_eval_tasks.view import View
from lmms_faithful.analysis.pairing import Difference, FlippedRow
from lmms_faithful.analysis.run_grouping import ComparisonEntry
from lmms_faithful.reporting.tables import Cell, NumericCell, Table


def list_judges(entries: Sequence[ComparisonEntry]) -> list[str]:
    """Return the distinct judge labels of `entries`, in order of first appearance."""
    return list(dict.fromkeys(judge for entry in entries for judge in entry.judges))


def build_score_tables(
    view: View,
    entries: Sequence[ComparisonEntry],
    metrics_by_table: Mapping[str, Sequence[str]],
    *,
    highlight_best: bool,
) -> Iterator[Table]:
    """Yield tables with a row per entry and a column per metric and judge. Skip empty ones."""
    judges = list_judges(entries)
    datasets = ", ".join(dict.fromkeys(entry.first_run.record.dataset_label for entry in entries))
    caption = f"{datasets}, judged by {' and by '.join(judges)}. Brackets show 95% intervals."
    label_columns: dict[str, Sequence[Cell]] = {"Model": [entry.label for entry in entries]}
    if any(len(entry.trials) > 1 for entry in entries):
        label_columns["Seeds"] = [len(entry.trials) for entry in entries]
        caption += " Parentheses show standard deviations over seeds."
    caption = f"{caption} {view.benchmark.protocol_note}".strip()
    for name, metrics in metrics_by_table.items():
        columns = dict(label_columns)
        for metric in metrics:
            has_one_column = metric in view.judge_free_metrics or len(judges) == 1
            for judge in [None] if has_one_column else judges:
                cells = [
                    entry.aggregate_metric(metric, judge or entry.judges[0]) for entry in entries
                ]
                if highlight_best:
                    cells = _highlight_best(cells, view.metrics[metric].higher_is_better)
                if any(cells):
                    title = view.format_metric_title(metric)
                    columns[f"{title} ({judge})" if judge else title] = cells
        if len(columns) > len(label_columns):
            rows = [list(row) for row in zip(*columns.values(), strict=True)]
            yield Table(name, f"{name.capitalize()}: {caption}", list(columns), rows)


def build_difference_table(
    name: str, view: View, baseline: ComparisonEntry, differences: Sequence[Difference]
) -> Table:
    """Return a table with a row per paired difference."""
    rows: list[list[Cell]] = [
        [
            difference.label,
            difference.judge,
            view.format_metric_title(difference.metric.name),
            NumericCell.from_estimate(difference.estimate, format_spec="+.2f"),
            difference.estimate.n,
            difference.finding,
        ]
        for difference in differences
    ]
    return Table(
        name,
        f"Paired differences from {baseline.label}, with 95% intervals clustered by image.",
        ["Model", "Judge", "Metric", "Difference", "n", "Finding"],
        rows,
    )


def build_flip_count_table(baseline: ComparisonEntry, flips: Sequence[FlippedRow]) -> Table:
    """Return a table of the row count of each change of outcome, most frequent first."""
    counts = Counter((flip.label, flip.judge, *flip.outcomes) for flip in flips)
    return Table(
        "flips",
        f"Rows whose outcome differs from that of {baseline.label}, summed over seeds.",
        ["Model", "Judge", "From", "To", "Rows"],
        [[*change, count] for change, count in counts.most_common()],
    )


def build_flipped_row_table(baseline: ComparisonEntry, flips: Sequence[FlippedRow]) -> Table:
    """Return a table of every flipped row, with its question and both responses."""
    rows: list[list[Cell]] = [
        [
            *(flip.label, flip.judge, flip.seed_number, flip.row_number, *flip.outcomes),
            *(str(flip.before.get(column) or "") for column in ("question", "answer")),
            *(str(sample["response"]) for sample in (flip.before, flip.after)),
        ]
        for flip in flips
    ]
    return Table(
        "flipped_rows",
        f"Each row whose outcome differs from that of {baseline.label}.",
        ["Model", "Judge", "Seed", "Row", "From", "To", "Question", "Reference", "Before", "After"],
        rows,
    )


def _highlight_best(
    cells: Sequence[NumericCell | None], higher_is_better: bool
) -> list[NumericCell | None]:
    """Make the best value bold, unless all values are equal."""
    values = {cell.value for cell in cells if cell}
    best = (max if higher_is_better else min)(values) if len(values) > 1 else None
    return [cell and replace(cell, bold=cell.value == best) for cell in cells]
