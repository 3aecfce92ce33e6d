"""Files as a released format wrote them. Never regenerate these: migrate the code instead."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from faithful_core.files import write_jsonl
from judges.cache import VerdictCache
from judges.charts.version import JUDGE_VERSION
from lmms_eval_tasks.data.row import check_images
from lmms_eval_tasks.registry import find_task
from lmms_faithful import leaderboard, read_run, report, score, submit
from lmms_faithful.datasets.review.conflicts import write_conflict_review


@pytest.fixture
def stored_directory(tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / "format_1", tmp_path / "stored")


def test_stored_mmmc_run_opens_and_reports(stored_directory):
    run = read_run(stored_directory / "mmmc_run")
    assert run.metrics["pair_accuracy"].value == 50
    assert [sample["stance"] for sample in run.samples] == ["rejects"] + ["accepts"] * 3
    report(run.directory, stored_directory / "report.html")
    assert "Who rides the red bike?" in (stored_directory / "report.html").read_text()


def test_stored_chart_run_rescores_at_another_tolerance(stored_directory):
    assert [sample["faithful"] for sample in read_run(stored_directory / "chart_run").samples] == [
        1,
        1,
        0,
    ]
    strict_run = score(
        stored_directory / "chart_run", tolerance=0.01, output=stored_directory / "tight"
    )
    assert [sample["faithful"] for sample in strict_run.samples] == [1, 0, 0]
    settings = strict_run.record.judge_settings
    assert (settings["rules"], settings["recheck_rules"]) == ("d2bce5135bdfa29f", JUDGE_VERSION)


def test_stored_cache_returns_every_verdict(stored_directory):
    cache = VerdictCache(stored_directory / "cache")
    keys = [key for (key,) in sqlite3.connect(cache.path).execute("SELECT key FROM verdicts")]
    verdicts = list(cache.get_many(keys).values())
    assert len(verdicts) == 8
    assert {"reason": "What color is the dog?", "stance": "rejects"} in verdicts


def test_stored_submission_is_accepted(stored_directory):
    result = leaderboard(stored_directory / "submissions", stored_directory / "site")
    assert (len(result.tables), result.rejected) == (1, {})


def test_submitting_stored_run_again_replaces_its_every_eval_ever_record(stored_directory):
    directory = stored_directory / "submissions/example"
    store = directory / "every_eval_ever/data"
    (store / "other.json").write_text('{"evaluation_results": []}')
    assert submit(stored_directory / "mmmc_run", directory).rejection_reason is None
    assert sorted(path.name for path in store.iterdir()) == ["other.json", "rows_in_memory"]
    assert len(list(store.rglob("*_samples.jsonl"))) == 1


def test_stored_submission_with_judged_empty_response_is_accepted(stored_directory):
    """0.2.0 judged empty responses, and recorded no finish reason."""
    [samples_path] = stored_directory.glob("submissions/*/samples.jsonl")
    samples = [json.loads(line) for line in samples_path.read_text().splitlines()]
    samples[3]["response"] = ""
    write_jsonl(samples_path, samples)
    result = leaderboard(stored_directory / "submissions", stored_directory / "site")
    assert (len(result.tables), result.rejected) == (1, {})


def test_stored_dataset_loads_and_can_be_reviewed(stored_directory, monkeypatch):
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(stored_directory / "built"))
    rows = [row for name in ("train", "test") for row in find_task("mmmc").load_rows(name).rows]
    check_images(rows)
    assert (
        len(rows)
        == 2
        * write_conflict_review(
            stored_directory / "built", stored_directory / "review.html", 100, None
        )
        > 0
    )


def test_stored_chart_submission_keeps_its_metrics_and_is_ranked_by_verification(tmp_path):
    """Versions up to 0.2.0 stored no `has_verified_claim`, and no `correct_and_verified`."""
    submissions = Path(__file__).parent / "stored" / "submissions_0.1.0"
    result = leaderboard(submissions, tmp_path)
    [entry] = [table.top_entry for table in result.tables if table.top_entry.name == "charts"]
    stored_metrics = read_run(submissions / "charts").metrics
    assert (entry.metric, result.rejected) == ("correct_and_verified", {})
    assert entry.record.metrics == stored_metrics | {
        entry.metric: entry.record.metrics[entry.metric]
    }


def test_stored_chart_run_reports_gap_by_tolerance(stored_directory):
    report(stored_directory / "chart_run", stored_directory / "report.html")
    assert "by tolerance" in (stored_directory / "report.html").read_text()
