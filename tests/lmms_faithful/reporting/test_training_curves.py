import pytest
from matplotlib.figure import Figure

from faithful_core.files import write_jsonl
from lmms_faithful import UserError
from lmms_faithful.reporting.training_curves import plot_training_curves, smooth_metric
from tests.support.run_factories import invoke_cli, make_conflict_run
from trainers.records import TrainingRecord


def write_training_output(directory, losses, seed=0, trainer="sft", **settings):
    TrainingRecord(trainer=trainer, model="m", seed=seed, settings=settings).save(directory)
    write_jsonl(
        directory / "metrics.jsonl",
        ({"step": step, "loss": loss} for step, loss in enumerate(losses, 1)),
    )


def test_training_curves_aggregate_only_runs_that_differ_in_seed(tmp_path):
    for seed, losses in enumerate([[3, 1, 9], [4, 2], [5, 3]]):
        write_training_output(tmp_path / f"slow/seed-{seed}", losses, seed)
    write_training_output(tmp_path / "$fast", [2, 1], learning_rate=1)
    [plot], figure = plot_training_curves([tmp_path], smoothing=0), Figure()
    plot.draw(figure)
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "$fast",
        "slow (3 seeds)",
        "raw values",
        "±1 SD over seeds",
    ]
    assert list(figure.axes[0].lines[-1].get_ydata()) == [4, 2]
    band = {tuple(point) for point in figure.axes[0].collections[-1].get_paths()[0].vertices}
    assert band == {(1, 3), (1, 5), (2, 1), (2, 3)}


def test_smooth_metric_is_moving_average_from_first_value():
    log = [{"step": 1, "loss": 4}, {"step": 2}, {"step": 3, "loss": 1}]
    assert smooth_metric([log], "loss", 0.5)[0].to_dict() == {1: 4, 3: 2}


def test_curves_are_saved_and_added_to_report(tmp_path):
    write_training_output(tmp_path / "out/rl", [2, 1], trainer="reinforce_pp")
    invoke_cli("curves", tmp_path / "out", "--output", tmp_path, "--figure-format", "svg")
    assert "Mean KL" in (tmp_path / "training_reinforce_pp.svg").read_text()
    run, page = make_conflict_run(tmp_path / "run", "ar"), tmp_path / "report.html"
    invoke_cli("report", run.directory, "--training", tmp_path / "out", "--output", page)
    assert 'alt="REINFORCE++"' in page.read_text()
    with pytest.raises(UserError, match="found no training output"):
        plot_training_curves([run.directory])
