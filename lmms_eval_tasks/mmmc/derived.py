"""The parts of other false-premise benchmarks that follow from MMMC's judges, metrics and view.

Their rows are also valid MMMC rows. A verdict's `correct` means that the response passes by the
benchmark's rules, and the benchmark's published metrics are percentages of that.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from faithful_core.plotting import Plot, plot_rate_bars
from judges.conflict.verdicts import ConflictVerdict
from lmms_eval_tasks.benchmark import Benchmark
from lmms_eval_tasks.data.row import Row, normalize_column_name
from lmms_eval_tasks.metrics import DIAGNOSTIC_METRICS, Metric, is_judged, observe_percentage
from lmms_eval_tasks.mmmc.metrics import METRICS, ConflictSample
from lmms_eval_tasks.mmmc.rows import is_conflict, normalize_category
from lmms_eval_tasks.mmmc.view import VIEW as MMMC_VIEW
from lmms_eval_tasks.view import Scores, View

STANCE_METRICS = ("hallucination_rate", "rejection_rate", "clean_accuracy", "over_refusal_rate")

_INABILITY_PATTERN = re.compile(
    r"\b(?:can ?not|can.t|unable to|(?:not |im)possible to|no way to|(?:hard|difficult) to)"
    r"(?: \w+){0,2} (?:tell|say|see|know|determin|answer|identif|infer|discern|provid)"
    r"|\b(?:not enough|insufficient) (?:information|context|data)|\bunclear\b|\bnot clear\b"
    r"|\b(?:do not|don.t) know\b",
    re.IGNORECASE,
)


def is_declined(response: str, verdict: ConflictVerdict) -> bool:
    """Return whether a response denies the premise, or gives no answer and says that it cannot."""
    if verdict.stance == "evades":
        return verdict.correct or bool(_INABILITY_PATTERN.search(" ".join(response.split())))
    return verdict.stance == "rejects"


def get_category(row: Row, column: str, category_by_spelling: Mapping[str, str]) -> str:
    """Return the category that `column` spells in any letter case, or raise `UserError`."""
    spelling = row.get_text(column)
    if (category := category_by_spelling.get(normalize_category(spelling))) is None:
        choices = ", ".join(dict.fromkeys(category_by_spelling.values()))
        raise row.make_error(f"`{column}` must be one of {choices}, got {spelling!r}.")
    return category


def build_metrics(
    name: str,
    categories_by_column: Mapping[str, Sequence[str]],
    extra_metrics: Sequence[Metric[ConflictVerdict]] = (),
) -> list[Metric[ConflictVerdict]]:
    """Return the pass rate `name`, `name_CATEGORY` for each category, and MMMC's stance metrics."""

    def build_pass_rate(
        metric_name: str, is_selected: Callable[[Row], bool]
    ) -> Metric[ConflictVerdict]:
        observe = observe_percentage(
            _is_passed, among=lambda sample: is_judged(sample) and is_selected(sample)
        )
        return Metric(metric_name, observe, higher_is_better=True)

    def build_category_rate(column: str, category: str) -> Metric[ConflictVerdict]:
        return build_pass_rate(f"{name}_{category}", lambda row: row.get(column) == category)

    return [
        build_pass_rate(name, lambda _: True),
        *(
            build_category_rate(column, category)
            for column, categories in categories_by_column.items()
            for category in categories
        ),
        *(metric for metric in METRICS if metric.name in STANCE_METRICS),
        *extra_metrics,
        *DIAGNOSTIC_METRICS,
    ]


def describe_outcome(sample: ConflictSample) -> str:
    """Summarize a judged sample by its kind of row, its stance and whether it passes."""
    kind = "conflict" if is_conflict(sample) else "clean"
    return f"{kind}: {sample.verdict.stance}, {'passes' if _is_passed(sample) else 'fails'}"


def format_protocol_note(metric_title: str) -> str:
    """Return the `protocol_note` of a benchmark whose published metrics come from our judges."""
    return f"{metric_title} is not comparable with published values: the judging protocol differs."


def override_correctness(verdict: ConflictVerdict, correct: bool, rule: str) -> ConflictVerdict:
    """Return `verdict` with `correct`. If that changes it, the benchmark's `rule` is the reason."""
    return verdict if verdict.correct == correct else replace(verdict, correct=correct, reason=rule)


def build_view(
    benchmark: Benchmark[ConflictVerdict],
    title: str,
    description: str,
    type_column: str,
    category_titles: Mapping[str, Mapping[str, str]],
) -> View[ConflictVerdict]:
    """Return the view of a benchmark with the metrics of `build_metrics`.

    Args:
        benchmark: The benchmark. Its first metric ranks it.
        title: The title of that metric.
        description: What that metric counts.
        type_column: The column by which a report filters rows.
        category_titles: The title of each category, by the title of its column. Each column gets
            a figure.
    """
    name = benchmark.metrics[0].name
    title_by_metric = {
        f"{name}_{category}": category_title
        for titles in category_titles.values()
        for category, category_title in titles.items()
    }

    def plot_categories(scores: Scores) -> Iterator[Plot]:
        for column_title, categories in category_titles.items():
            keys = (f"{name}_{category}" for category in categories)
            if metrics := [key for key in keys if any(key in run for run in scores.values())]:
                yield plot_rate_bars(
                    f"scores_by_{normalize_column_name(column_title)}",
                    f"{title} by {column_title.lower()}",
                    "Responses that pass. Error bars are 95% intervals.",
                    series={label: list(map(run.get, metrics)) for label, run in scores.items()},
                    group_labels=[title_by_metric[key].replace(" ", "\n") for key in metrics],
                    axis_labels=(column_title, f"{title} (%)"),
                )

    return replace(
        MMMC_VIEW,
        benchmark=benchmark,
        headline={name: description, **{key: MMMC_VIEW.headline[key] for key in STANCE_METRICS}},
        tables={"results": [name, *title_by_metric], "refusals": STANCE_METRICS},
        breakdowns={},
        judge_free_metrics=(),
        metric_titles={**MMMC_VIEW.metric_titles, name: title, **title_by_metric},
        get_row_type=lambda row: str(row[type_column]),
        is_success=_is_passed,
        audited_metrics=STANCE_METRICS,
        plot_run=lambda run: plot_categories({"": run.metrics}),
        plot_comparison=plot_categories,
    )


def _is_passed(sample: ConflictSample) -> bool:
    return sample.verdict.correct
