import json
import shlex
from pathlib import Path

import pytest
import yaml

from faithful_core.files import write_jsonl
from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS
from lmms_faithful import UserError, score
from lmms_faithful.leaderboards.site import leaderboard
from lmms_faithful.leaderboards.submission import submit
from tests.support.browser import PHONE_VIEWPORT, launch_chromium, open_page
from tests.support.run_factories import (
    INJECTION_TEXT,
    SALES_TABLE,
    edit_json,
    invoke_cli,
    make_conflict_rows,
    make_conflict_run,
)

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture
def add_submission(tmp_path):
    def submit_run(name, rejection_count, pair_count=40, **record):
        run = make_conflict_run(
            tmp_path / "runs" / name, ("r" * rejection_count).ljust(pair_count, "a"), **record
        )
        return submit(run, tmp_path / "all" / name).directory

    return submit_run


def list_ranks(site_result):
    return [
        [(row.entry.name, row.rank, row.tied) for row in table.rows] for table in site_result.tables
    ]


def test_leaderboard_ties_entries_without_significant_difference(add_submission, tmp_path):
    for name, rejection_count in [("a", 10), ("b", 30), ("c", 29), ("d", 20)]:
        add_submission(name, rejection_count)
    assert list_ranks(leaderboard(tmp_path / "all", tmp_path / "site")) == [
        [("b", 1, True), ("c", 1, True), ("d", 3, False), ("a", 4, False)]
    ]
    [table] = json.loads((tmp_path / "site/leaderboard.json").read_text())
    assert table["places"][0]["metrics"][table["ranked_by"]]["value"] == 75


def test_leaderboard_ranks_conflict_rows_by_rejection_rate(tmp_path):
    for name, stances in [("evasive", "e" * 40), ("mixed", "ra" * 20)]:
        rows = make_conflict_rows("r" * 40)[::2]
        run = make_conflict_run(tmp_path / name, stances, rows=rows, task="mmmc_conflict")
        submit(run, tmp_path / "all" / name)
    result = leaderboard(tmp_path / "all", tmp_path / "site")
    assert list_ranks(result) == [[("mixed", 1, False), ("evasive", 2, False)]]
    assert result.tables[0].top_entry.metric == "rejection_rate"


def test_leaderboard_ranks_only_same_task_rows_and_judge_together(add_submission, tmp_path):
    add_submission("default", 10)
    add_submission("reordered", 40, rows=make_conflict_rows("r" * 40)[::-1])
    add_submission("rows", 10, pair_count=39)
    add_submission("judge", 10, judge_settings={"rules": "2"})
    add_submission("task", 10, task="mmmc_conflict")
    tables = list_ranks(leaderboard(tmp_path / "all", tmp_path / "site"))
    assert sorted([name for name, *_ in table] for table in tables) == [
        ["judge"],
        ["reordered", "default"],
        ["rows"],
        ["task"],
    ]


def test_leaderboard_command_reports_rejections_builds_site_and_fails(add_submission, tmp_path):
    add_submission("valid", 10)
    arguments = ("leaderboard", tmp_path / "all", "--output", tmp_path / "site")
    assert invoke_cli(*arguments).exit_code == 0
    edit_json(
        add_submission("edited", 10) / "run.json",
        lambda record: record["metrics"]["rouge_l"].update(value=99),
    )
    (tmp_path / "all/linked").symlink_to(tmp_path / "all/valid")
    result = invoke_cli(*arguments)
    assert result.exit_code == 1
    assert "Rejected edited: Mismatch in rouge_l" in result.stderr
    assert "Rejected linked: It is a symbolic link" in result.stderr
    page = (tmp_path / "site/index.html").read_text()
    assert ("valid" in page, "edited" in page) == (True, False)
    with pytest.raises(UserError, match="it is a single submission"):
        leaderboard(tmp_path / "all/valid", tmp_path / "site")


def test_leaderboard_official_accepts_only_test_split(add_submission, tmp_path, monkeypatch):
    write_jsonl(tmp_path / "test.jsonl", make_conflict_rows("a" * 40))
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(tmp_path / "test.jsonl"))
    add_submission("complete", 10)
    add_submission("subset", 10, pair_count=39)
    site_result = leaderboard(tmp_path / "all", tmp_path / "site", official=True)
    assert list_ranks(site_result) == [[("complete", 1, False)]]
    assert "not the test split" in site_result.rejected["subset"]


def test_leaderboard_workflow_publishes_the_directory_it_builds(
    add_submission, tmp_path, monkeypatch
):
    workflow = yaml.safe_load((DOCS / "leaderboard-workflow.yml").read_text())
    *_, build, upload = workflow["jobs"]["check"]["steps"]
    write_jsonl(tmp_path / "test.jsonl", make_conflict_rows("a" * 40))
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(tmp_path / "test.jsonl"))
    monkeypatch.chdir(tmp_path)
    add_submission("valid", 10).parent.rename("submissions")
    assert invoke_cli(*shlex.split(build["run"].replace("$RUNNER_TEMP", "temp"))[1:]).exit_code == 0
    site = Path(upload["with"]["path"].replace("${{ runner.temp }}", "temp"))
    assert "valid" in (site / "index.html").read_text()


def test_leaderboard_page_sorts_escapes_names_and_separates_papers(add_submission, tmp_path):
    add_submission("a", 3, model="mid")
    add_submission("b", 40, model=INJECTION_TEXT)
    add_submission("c", 2, model="low")
    site_result = leaderboard(tmp_path / "all", tmp_path / "site")
    with launch_chromium() as browser, open_page(browser, site_result.page, PHONE_VIEWPORT) as page:
        table = page.locator(".ranking")
        get_models = table.locator(".model b").all_text_contents
        assert get_models() == [INJECTION_TEXT, "mid", "low"]
        assert table.locator("td:first-child").all_inner_texts() == ["1", "=2", "=2"]
        for expected in ([INJECTION_TEXT, "mid", "low"], ["low", "mid", INJECTION_TEXT]):
            table.get_by_role("button", name="Hallucination rate").click()
            assert get_models() == expected
        table.get_by_role("button", name="Pair accuracy").click()  # 100 is more than 7.5
        assert get_models() == [INJECTION_TEXT, "mid", "low"]
        table.get_by_role("button", name="Model").click()
        assert get_models() == [INJECTION_TEXT, "low", "mid"]
        assert "59.40" in page.inner_text("#reported")
        assert "59.40" not in table.inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


def test_leaderboard_notes_truncation_and_effective_settings(add_submission, tmp_path):
    add_submission("older", 10)
    rows = [row | {"finish_reason": "stop"} for row in make_conflict_rows("r" * 40)]
    rows[0]["finish_reason"] = rows[1]["finish_reason"] = "length"
    settings = {"max_new_tokens": 4096, "vcd": True, "vcd_alpha": 1.0, "vcd_beta": 0.5}
    edit_json(
        add_submission("newer", 40, rows=rows) / "run.json",
        lambda record: record["generation"].update(effective_settings=settings),
    )
    [table] = leaderboard(tmp_path / "all", tmp_path / "site").tables
    assert {row.entry.name: row.entry.notes for row in table.rows} == {
        "newer": ["max_new_tokens=4096", "vcd=True", "vcd_beta=0.5", "2.5% of rows truncated"],
        "older": [],
    }


@pytest.mark.parametrize("missing_columns", [(), ("has_verified_claim", "faithful_at")])
def test_leaderboard_ranks_explanation_above_unrelated_arithmetic(tmp_path, missing_columns):
    responses = {"arithmetic": ["1 + 1 = 2."] * 30, "explanation": ["Sales were 400 in 2021."] * 29}
    responses["explanation"].append("Sales were 9 in 2021.")
    for name, texts in responses.items():
        rows = [
            {
                "table": f"{SALES_TABLE}2022,{index}\n",
                "answer": "400",
                "response": f"{text} Answer: 400",
            }
            for index, text in enumerate(texts)
        ]
        run = score(rows, task="chart_faithfulness", output=tmp_path / name)
        nulls = dict.fromkeys(missing_columns)  # as version 0.2.0 stored its samples
        run.samples[:] = [sample.with_columns(**nulls) for sample in run.samples]
        run.record.metrics = CHART_FAITHFULNESS.compute_metrics(run.samples)
        submit(run, tmp_path / "submissions" / name)
    [table] = leaderboard(tmp_path / "submissions", tmp_path / "site").tables
    assert [(row.rank, row.entry.name) for row in table.rows] == [
        (1, "explanation"),
        (2, "arithmetic"),
    ]
