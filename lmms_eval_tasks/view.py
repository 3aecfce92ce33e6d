"""How reports, comparisons, audits and leaderboards present a benchmark."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic

from faithful_core.plotting import Plot
from faithful_core.statistics import Estimate
from judges.charts.claims import Claim
from judges.charts.evidence import Evidence
from lmms_eval_tasks.benchmark import Benchmark
from lmms_eval_tasks.data.row import Row, Sample, VerdictT
from lmms_eval_tasks.metrics import Metric

if TYPE_CHECKING:
    from lmms_eval_tasks.runs import Run, RunRecord

Scores = Mapping[str, Mapping[str, Estimate]]
"""The metrics of several runs, by run label and then by metric name."""


@dataclass(frozen=True)
class AuditQuestion(Generic[VerdictT]):  # noqa: UP046
    """A question that an audit asks a person about each row that it `applies_to`.

    Attributes:
        text: The instructions. A `str.format` template over the run's judge settings.
        choices: The verdict columns that each answer sets.
        get_judge_choice: Returns the answer that corresponds to the judge's verdict, or None if the
            judge left this question undecided.
    """

    name: str
    text: str
    applies_to: Callable[[Row], bool]
    choices: Mapping[str, Mapping[str, Any]]
    get_judge_choice: Callable[[Sample[VerdictT]], str | None]


@dataclass(frozen=True, kw_only=True)
class View(Generic[VerdictT]):  # noqa: UP046
    """The presentation of a benchmark. It is `VIEW` in the `view.py` of the benchmark's directory.

    Attributes:
        headline: The metrics at the top of a page, each with a description of what it counts. A
            leaderboard ranks by the first one that a run has.
        tables: The metrics of each comparison table. One table must be named "results".
        breakdowns: The metrics of the comparison table of each row type.
        judge_free_metrics: Metrics that do not depend on the judge.
        metric_titles: Titles that differ from the capitalized metric name.
        input_fields: The label of each column that is shown before a response.
        verdict_fields: The label of each column that is shown after a response.
        verbatim_columns: Text columns that a submission keeps even if they resemble a path.
        sample_filters: Predicates on a judged sample, by their names in a report's verdict menu.
        get_row_type: Returns the category by which a report filters rows.
        is_success: Returns whether a judged sample passes, or None if that was not decided.
        get_evidence: Returns the chart data of a row.
        get_claims: Returns the claims of a sample. An unjudged sample has none.
        audit_questions: What an audit asks. Without questions, runs cannot be audited.
        audited_metrics: Per-row rates that the answers to `audit_questions` determine.
        superseded_metrics: Metrics as an earlier version defined them, whose values a stored
            submission may state.
        validate_sample: Raises ValueError if no judge could have given the sample's verdict.
        add_derived_columns: Adds the verdict columns that an earlier version did not store and
            that follow from the others, so that its submissions are ranked by the current metric.
        find_warnings: Returns sentences that a reader should see beside a run's metrics.
        plot_run: Returns the plots of a report.
        plot_comparison: Returns the plots of a comparison.
    """

    benchmark: Benchmark[VerdictT]
    headline: Mapping[str, str]
    tables: Mapping[str, Sequence[str]]
    breakdowns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    judge_free_metrics: Sequence[str] = ()
    metric_titles: Mapping[str, str] = field(default_factory=dict)
    input_fields: Mapping[str, str] = field(
        default_factory=lambda: {"question": "Question", "answer": "Reference"}
    )
    verdict_fields: Mapping[str, str] = field(default_factory=lambda: {"reason": "Reason"})
    verbatim_columns: Sequence[str] = ("question", "answer", "response")
    sample_filters: Mapping[str, Callable[[Sample[VerdictT]], bool]] = field(default_factory=dict)
    get_row_type: Callable[[Row], str] = lambda _: ""
    is_success: Callable[[Sample[VerdictT]], bool | None] = lambda sample: bool(
        sample.get("correct")
    )
    get_evidence: Callable[[Row], Evidence | None] = lambda _: None
    get_claims: Callable[[Sample[VerdictT]], Sequence[Claim]] = lambda _: ()
    audit_questions: Sequence[AuditQuestion[VerdictT]] = ()
    audited_metrics: Sequence[str] = ()
    superseded_metrics: Sequence[Metric[VerdictT]] = ()
    validate_sample: Callable[[Sample[VerdictT]], None] = lambda _: None
    add_derived_columns: Callable[[Sample[VerdictT]], Sample[VerdictT]] = lambda sample: sample
    find_warnings: Callable[["RunRecord"], Iterable[str]] = lambda _: ()
    plot_run: Callable[["Run"], Iterable[Plot]] = lambda _: ()
    plot_comparison: Callable[[Scores], Iterable[Plot]] = lambda _: ()

    @cached_property
    def metrics(self) -> dict[str, Metric[VerdictT]]:
        """The benchmark's metrics by name."""
        return {metric.name: metric for metric in self.benchmark.metrics}

    def format_metric_title(self, metric_name: str) -> str:
        """Return a title with the direction of improvement, such as "Hallucination rate ↓"."""
        title = self.metric_titles.get(metric_name) or metric_name.replace("_", " ").capitalize()
        return f"{title} {'↑' if self.metrics[metric_name].higher_is_better else '↓'}"
