"""The figures of chart runs: figures 1 to 4 of the chart paper, and the gap by tolerance."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from faithful_core.plotting import (
    FAIL_COLOR,
    NEUTRAL_COLOR,
    PASS_COLOR,
    TEXT_COLOR,
    Plot,
    get_series_color,
    plot_rate_bars,
)
from faithful_core.statistics import Estimate, compute_mean_with_interval
from lmms_eval_tasks.benchmark import Benchmark
from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS
from lmms_eval_tasks.charts.evidence import SourcedEvidence
from lmms_eval_tasks.charts.metrics import is_checked
from lmms_eval_tasks.charts.verdict import (
    STANDARD_TOLERANCES,
    ChartSample,
    ChartSampleVerdict,
    find_faithful_tolerances,
)
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.view import Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LAST_CLAIM_COUNT_BIN = 8
_REFERENCE_LINE_COLOR = "#374151"
_COLOR_BY_VERDICT = {"supported": PASS_COLOR, "uncertain": NEUTRAL_COLOR, "unsupported": FAIL_COLOR}
_LABEL_BY_METRIC = {
    "qa_accuracy": "QA accuracy",
    "faithfulness_gap": "Faithfulness gap",
    "unfaithful_rate": "Unfaithful",
}


def plot_chart_run(run: Run) -> Iterator[Plot]:
    """Yield those of the report's figures for which `run` has data."""
    checked_samples = [sample for sample in run.samples if is_checked(sample)]
    verdicts = [sample.verdict for sample in checked_samples]
    if "correct_and_faithful" in run.metrics:
        yield _plot_correctness_matrix(verdicts)
    if "supported_rate" in run.metrics:
        yield _plot_rate_by_claim_count(checked_samples)
        yield _plot_verdict_rates(run.metrics)
        yield _plot_partial_faithfulness(verdicts)
    if any(claim.checks for verdict in verdicts for claim in verdict.claims):
        yield _plot_rate_by_tolerance(run)


def plot_rates_by_model(scores: Scores) -> Iterator[Plot]:
    """Yield a bar chart of each run's accuracy and faithfulness."""
    names = [name for name in _LABEL_BY_METRIC if any(name in item for item in scores.values())]
    yield plot_rate_bars(
        "rates_by_model",
        "Accuracy and faithfulness",
        "Error bars are 95% intervals.",
        series={label: [metrics.get(name) for name in names] for label, metrics in scores.items()},
        group_labels=[_LABEL_BY_METRIC[name] for name in names],
        axis_labels=("", "Rate (%)"),
    )


def compute_metric_by_tolerance(run: Run, metric_name: str) -> dict[float, Estimate]:
    """Return `faithfulness_gap` or `unfaithful_rate` as `score RUN --tolerance` would give it.

    It is read from `faithful_at`. A sample of version 0.2.0 has none, so its checks are run again.
    """
    run_tolerance = run.record.judge_settings["tolerance"]
    [metric] = _select_metric(metric_name).metrics
    samples = [run.samples[observation.row] for observation in metric.observe(run.samples)]
    cluster_keys = CHART_FAITHFULNESS.get_cluster_keys(samples)
    faithful_tolerances = [_get_faithful_tolerances(sample, run_tolerance) for sample in samples]
    estimates = {
        tolerance: compute_mean_with_interval(
            [100.0 * (tolerance not in tolerances) for tolerances in faithful_tolerances],
            cluster_keys,
            metric.max_value,
        )
        for tolerance in STANDARD_TOLERANCES
    }
    estimates[run_tolerance] = run.metrics[metric_name]
    return dict(sorted(estimates.items()))


def _get_faithful_tolerances(sample: ChartSample, run_tolerance: float) -> tuple[float, ...]:
    if sample.verdict.faithful_at is not None:
        return sample.verdict.faithful_at
    sourced = SourcedEvidence.from_sample(sample)
    return find_faithful_tolerances(sample.verdict.claims, sourced, run_tolerance)


def _select_metric(name: str) -> Benchmark[ChartSampleVerdict]:
    """Return the chart benchmark with only one metric, so that no other is computed."""
    metrics = [metric for metric in CHART_FAITHFULNESS.metrics if metric.name == name]
    return replace(CHART_FAITHFULNESS, metrics=metrics)


def _plot_correctness_matrix(verdicts: Sequence[ChartSampleVerdict]) -> Plot:
    counts = Counter(
        (verdict.correct, verdict.faithful) for verdict in verdicts if verdict.correct is not None
    )
    matrix = [
        [counts[correct, faithful] for faithful in (True, False)] for correct in (True, False)
    ]

    def draw_matrix(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.pcolormesh(matrix, cmap="Blues", vmin=0, edgecolors="white", linewidth=3)
        for row, row_counts in enumerate(matrix):
            for column, count in enumerate(row_counts):
                color = "white" if count > 0.55 * max(counts.values()) else TEXT_COLOR
                text = f"{count:,}\n{count / counts.total():.1%}"
                axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", c=color, size=12)
        axes.set_xticks([0.5, 1.5], ["Faithful", "Unfaithful"])
        axes.set_yticks([0.5, 1.5], ["Correct", "Wrong"])
        axes.invert_yaxis()
        axes.grid(False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    return Plot(
        "correct_by_faithful",
        "Correctness and faithfulness",
        "Accuracy does not reveal the top right cell: a correct answer with an unsupported claim.",
        draw_matrix,
    )


def _plot_rate_by_claim_count(checked_samples: Sequence[ChartSample]) -> Plot:
    bins = defaultdict(list)
    for sample in checked_samples:
        if claims := sample.verdict.claims:
            bins[min(len(claims), _LAST_CLAIM_COUNT_BIN)].append(sample)
    benchmark, counts = _select_metric("unfaithful_rate"), sorted(bins)
    rates = [benchmark.compute_metrics(bins[count])["unfaithful_rate"] for count in counts]
    return plot_rate_bars(
        "hallucination_by_claim_count",
        "Hallucination by claim count",
        "Responses with an unsupported claim. Error bars are 95% intervals.",
        series={"": rates},
        group_labels=[
            f"{count}{'+' if count == _LAST_CLAIM_COUNT_BIN else ''}\n({len(bins[count])})"
            for count in counts
        ],
        axis_labels=("Claims in the response (responses)", "Unfaithful (%)"),
    )


def _plot_verdict_rates(metrics: Mapping[str, Estimate]) -> Plot:
    return plot_rate_bars(
        "verdict_shares",
        "Claim verdicts",
        "An uncertain claim does not make its response unfaithful. Error bars are 95% intervals.",
        series={"": [metrics[f"{verdict}_rate"] for verdict in _COLOR_BY_VERDICT]},
        group_labels=list(_COLOR_BY_VERDICT),
        axis_labels=(f"{metrics['supported_rate'].n:,} claims", "Claims (%)"),
        bar_colors=list(_COLOR_BY_VERDICT.values()),
    )


def _plot_partial_faithfulness(verdicts: Sequence[ChartSampleVerdict]) -> Plot:
    fractions = [
        sum(claim.verdict == "supported" for claim in verdict.claims) / len(verdict.claims)
        for verdict in verdicts
        if verdict.claims
    ]

    def draw_histogram(figure: "Figure") -> None:
        axes, mean = figure.subplots(), fmean(fractions)
        bin_edges = [index / 10 for index in range(11)]
        axes.hist(fractions, bin_edges, color=get_series_color(0), edgecolor="white")
        axes.axvline(mean, color=_REFERENCE_LINE_COLOR, linestyle="--", label=f"mean {mean:.2f}")
        axes.locator_params(axis="y", integer=True)
        axes.set(xlabel="Fraction of a response's claims that are supported", ylabel="Responses")
        axes.legend()

    return Plot(
        "partial_faithfulness",
        "Partial faithfulness",
        "Responses without claims are excluded.",
        draw_histogram,
    )


def _plot_rate_by_tolerance(run: Run) -> Plot:
    metric_name = "faithfulness_gap" if "faithfulness_gap" in run.metrics else "unfaithful_rate"
    label, estimates = _LABEL_BY_METRIC[metric_name], compute_metric_by_tolerance(run, metric_name)

    def draw_curve(figure: "Figure") -> None:
        axes, color = figure.subplots(), get_series_color(0)
        percents = [100 * tolerance for tolerance in estimates]
        values, lows, highs = zip(
            *((rate.value, rate.low, rate.high) for rate in estimates.values()), strict=True
        )
        axes.fill_between(percents, lows, highs, color=color, alpha=0.15, linewidth=0)
        axes.plot(percents, values, "o-", color=color, markersize=4)
        run_percent = 100 * run.record.judge_settings["tolerance"]
        axes.axvline(run_percent, color=_REFERENCE_LINE_COLOR, linestyle="--", label="this run")
        axes.set(xlabel="Numeric tolerance (%)", ylabel=f"{label} (%)", ylim=(-2, 102))
        axes.legend()

    return Plot(
        "gap_by_tolerance",
        f"{label} by tolerance",
        "The same claims, checked at each tolerance. The band is the 95% interval.",
        draw_curve,
    )
