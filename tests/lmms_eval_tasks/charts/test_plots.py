from matplotlib.figure import Figure

from lmms_eval_tasks.charts.plots import compute_metric_by_tolerance, plot_chart_run
from lmms_faithful import score
from tests.support.run_factories import make_chart_run


def draw_axes(run):
    figures = {}
    for plot in plot_chart_run(run):
        plot.draw(figures.setdefault(plot.name, Figure()))
    return {name: figure.axes[0] for name, figure in figures.items()}


def get_bar_heights(axes):
    return [round(bar.get_height(), 1) for bar in axes.patches]


def test_plot_chart_run_shows_counts_of_the_run(tmp_path):
    axes = draw_axes(
        make_chart_run(tmp_path / "run", ["Answer: 400", "Sales were 9 in 2019.\nAnswer: 400"])
    )
    cells = [text.get_text() for text in axes["correct_by_faithful"].texts]
    assert cells == ["3\n60.0%", "1\n20.0%", "0\n0.0%", "1\n20.0%"]
    assert get_bar_heights(axes["hallucination_by_claim_count"]) == [66.7, 0]
    assert get_bar_heights(axes["verdict_shares"]) == [60, 0, 40]
    assert get_bar_heights(axes["partial_faithfulness"]) == [2, *[0] * 8, 2]
    assert list(axes["gap_by_tolerance"].lines[0].get_ydata()) == [50, 50, 50, 25, 25, 25, 25]


def test_metric_by_tolerance_equals_rescoring_at_that_tolerance(tmp_path):
    run = make_chart_run(
        tmp_path / "run", ["Sales were 125 in 2019. Sales were 152 in 2020.\nAnswer: 400"]
    )
    gaps = compute_metric_by_tolerance(run, "faithfulness_gap")
    assert len({gap.value for gap in gaps.values()}) == 3
    for tolerance, gap in gaps.items():
        rescored = score(run.directory, tolerance=tolerance, output=tmp_path / str(tolerance))
        assert gap == rescored.metrics["faithfulness_gap"]


def test_plot_chart_run_without_answers_omits_correctness_matrix(tmp_path):
    axes = draw_axes(make_chart_run(tmp_path / "run", question=None, answer=None))
    assert "correct_by_faithful" not in axes
    assert axes["gap_by_tolerance"].get_ylabel() == "Unfaithful (%)"
