import itertools
import json
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from faithful_core.files import write_jsonl
from judges.cache import VerdictCache
from judges.settings import read_settings
from lmms_eval_tasks.registry import find_task
from lmms_faithful import UserError, dry_run, read_run, score
from tests.support.locks import hold_directory_lock
from tests.support.mock_llm_server import HANG, ErrorReply, reply_as_conflict_judge

COMMAND = Path(sys.executable).with_name("lmms-faithful")


def make_rows(pair_count=10):
    """Return rows in which half of the conflicts are rejected and all clean answers are correct."""
    return [
        {
            "image_id": index,
            "question": f"{index}?",
            "answer": answer,
            "conflict_type": conflict_type,
            **response,
        }
        for index in range(pair_count)
        for answer, conflict_type, response in [
            ("None.", "object", {"response": "There is no dog." if index % 2 else "Brown."}),
            ("Two.", None, {"response": "Two."}),
        ]
    ]


def fail_on_questions(*questions):
    return lambda call: (
        ErrorReply(500) if call.data["question"] in questions else reply_as_conflict_judge(call)
    )


def test_score_writes_rows_verdicts_and_metrics(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-runs")
    rows = [{**row, "Mine": [1], "stance": "my label"} for row in make_rows()]
    rows[0] |= {"conflict_type": " Object", "response": "<think>There is no dog</think>Brown."}
    score(rows, task="mmmc", output=tmp_path, model="mine")

    record = json.loads((tmp_path / "run.json").read_text())
    assert [record[key] for key in ("format", "task", "model", "judge")] == [
        *(1, "mmmc", "mine", "openai/judge")
    ]
    assert record["metrics"]["pair_accuracy"] == pytest.approx(
        {"value": 50, "low": 23.66, "high": 76.34, "n": 10}, abs=0.01
    )
    assert record["usage"]["calls"] == len(server.calls) == 40
    assert "sk-not-for-runs" not in json.dumps(record)
    assert read_run(tmp_path).samples[0] == rows[0] | {
        "conflict_type": "object",
        "input_stance": "my label",
        "stance": "accepts",
        "correct": False,
        "quality": 2,
        "reason": "0? Rated.",
        "confidence": None,
        "decided_by": None,
        "error": None,
    }


def test_repeated_score_makes_no_call(server, tmp_path):
    first = score(make_rows(), task="mmmc", output=tmp_path)
    assert score(make_rows(), task="mmmc", output=tmp_path).metrics == first.metrics
    assert len(server.calls) == 40


def test_dry_run_prices_uncached_calls_and_sends_none(server):
    score(make_rows(4), task="mmmc", judge="openai/gpt-4o")
    usage = dry_run(make_rows(), task="mmmc", judge="openai/gpt-4o")
    assert (len(server.calls), usage.cached, usage.calls) == (16, 16, 24)
    assert 24 * 200 < usage.prompt_tokens < 24 * 500
    assert usage.cost == pytest.approx(usage.prompt_tokens * 2.5e-6 + 24 * 50 * 10e-6)


def test_unjudged_rows_within_budget_count_in_no_judged_metric(server, tmp_path):
    server.script = fail_on_questions("0?")
    run = score(make_rows(20), task="mmmc", output=tmp_path)
    assert run.metrics["unjudged_rate"].value == 5
    assert run.metrics["hallucination_rate"].n == 19
    assert [run.samples[0][column] for column in ("stance", "correct", "quality")] == [None] * 3
    assert "scripted error" in run.samples[0]["error"]


def test_unjudged_rows_over_budget_give_no_score_until_retried(server, tmp_path):
    server.script = fail_on_questions("0?")
    with pytest.raises(UserError, match="2 of 20 rows have no verdict"):
        score(make_rows(), task="mmmc", output=tmp_path)
    assert list(read_run(tmp_path, scored=False).metrics) == ["unjudged_rate"]
    with pytest.raises(UserError, match="no score"):
        read_run(tmp_path)

    server.script = reply_as_conflict_judge
    assert score(tmp_path, output=tmp_path).record.usage.calls == 4
    assert read_run(tmp_path).metrics["hallucination_rate"].value == 50


def test_score_resumes_after_kill(server, tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", make_rows())
    command = [COMMAND, "score", "--task", "mmmc", "rows.jsonl", "--output", "run"]
    count, all_calls_received = itertools.count(), threading.Event()

    def hang_after_25(call):
        if (number := next(count)) == 39:
            all_calls_received.set()
        return reply_as_conflict_judge(call) if number < 25 else HANG

    server.script = hang_after_25
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            assert all_calls_received.wait(180)
            wait_for_cached(25)
        finally:
            process.kill()
    assert len(read_run(tmp_path / "run", scored=False).samples) == 20

    server.script = reply_as_conflict_judge
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert len(server.calls) == 40 + 15
    assert "15 calls, 25 from the cache" in result.stdout


def wait_for_cached(count):
    with sqlite3.connect(VerdictCache(read_settings().cache_dir).path) as database:
        for _ in range(600):
            if database.execute("SELECT count(*) FROM verdicts").fetchall() == [(count,)]:
                return
            time.sleep(0.1)


def test_score_with_another_judge_needs_another_directory(server, tmp_path, monkeypatch):
    score(make_rows(), task="mmmc", output=tmp_path / "a")
    assert score(tmp_path / "a", judge="openai/b", output=tmp_path / "b").record.judge == "openai/b"
    for source, options in [
        (tmp_path / "a", {"judge": "openai/b"}),
        (make_rows(3), {"task": "mmmc"}),
    ]:
        with pytest.raises(UserError, match="holds the results of another run"):
            score(source, output=tmp_path / "a", **options)
    monkeypatch.delenv("FAITHFUL_JUDGE")
    with pytest.raises(UserError, match="This run's judge is openai/judge"):
        score(tmp_path / "a", output=tmp_path / "c")


def test_score_does_not_overwrite_run_of_another_model(server, tmp_path):
    score(make_rows(), task="mmmc", output=tmp_path, model="one")
    with pytest.raises(UserError, match="holds the results of another run"):
        score(make_rows(), task="mmmc", output=tmp_path, model="other")
    assert score(tmp_path, output=tmp_path, model="renamed").record.model == "renamed"
    with hold_directory_lock(tmp_path), pytest.raises(UserError, match="Another command"):
        score(tmp_path, output=tmp_path)


def test_judge_failure_leaves_scored_run_unchanged(server, tmp_path, monkeypatch):
    first = score(make_rows(), task="mmmc", output=tmp_path / "run")
    monkeypatch.setenv("FAITHFUL_CACHE_DIR", str(tmp_path / "empty"))
    server.script = fail_on_questions("0?")
    with pytest.raises(UserError, match=r"2 rows that have verdicts .* is unchanged"):
        score(make_rows(), task="mmmc", output=tmp_path / "run")
    assert read_run(tmp_path / "run").samples == first.samples


def test_score_resumes_after_kill_between_its_two_files(server, tmp_path):
    rows = [row | {"response": 7} for row in make_rows()]
    server.script = lambda _: ErrorReply(401)
    with pytest.raises(UserError, match="refused the API key"):
        score(rows, task="mmmc", output=tmp_path)
    (tmp_path / "run.json").rename(tmp_path / ".run.json.0.partial")

    server.script = reply_as_conflict_judge
    for source in (make_rows(), tmp_path / "samples.jsonl"):
        with pytest.raises(UserError, match=r"holds another samples\.jsonl"):
            score(source, task="mmmc", output=tmp_path)
    score(rows, task="mmmc", output=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.json", "samples.jsonl"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row.pop("response"), "there is no `response` column"),
        (lambda row: row.update(answer=" "), "`answer` is empty"),
        (lambda row: row.update(conflict_type="False"), "unknown conflict_type 'False'"),
        (lambda row: row.update(response=["a"]), "`response` must be text"),
        (lambda row: row.update(response="a" * 100_001), "the response is over 100,000"),
    ],
)
def test_invalid_row_is_named_before_any_call(server, tmp_path, change, message):
    rows = make_rows()
    change(rows[6])
    write_jsonl(tmp_path / "rows.jsonl", rows)
    with pytest.raises(UserError, match=rf"rows\.jsonl, line 7: {message}"):
        score(tmp_path / "rows.jsonl", task="mmmc", output=tmp_path / "run")
    assert not server.calls
    assert not (tmp_path / "run").exists()


def test_score_command_prints_one_line_for_an_error(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer,response,type\nWhy?,No.,No.,object\n")
    command = [COMMAND, "score", "--task", "mmmc", "rows.csv", "--output", "run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: rows.csv, line 2: there is no `conflict_type` column")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("response", ["The image does not contain that.", ""])
def test_constant_refusal_or_empty_response_wins_no_pair(tmp_path, hub_model, response):
    from judges.conflict.nli import DEFAULT_CHECKPOINT

    hub_model(DEFAULT_CHECKPOINT.name)
    columns = {"response": response, "finish_reason": "stop"}
    rows = [row | columns for row in find_task("mmmc_sample").load_rows("test").rows]
    metrics = score(rows, task="mmmc", output=tmp_path).metrics
    assert (metrics["pair_accuracy"].value, metrics["pair_accuracy"].n) == (0, 24)
    assert metrics["over_refusal_rate"].value == (100 if response else 0)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("", "empty or NaN"), ("NaN", "empty or NaN"), ("<think>It is", "during reasoning")],
)
def test_failed_generation_in_csv_is_unjudged(server, tmp_path, cell, cause):
    path = tmp_path / "rows.csv"
    path.write_text(f"question,answer,conflict_type,response\nWhy?,No ball.,object,{cell}\n")
    with pytest.raises(UserError, match=rf"(?s)1 of 1 rows have no verdict.*{cause}"):
        score(path, task="mmmc", output=tmp_path / "run")
    assert cause in read_run(tmp_path / "run", scored=False).samples[0]["error"]
    assert not server.calls


def test_failed_generations_within_budget_count_in_no_metric(server, tmp_path):
    rows = make_rows(40)
    for index, response in {0: float("nan"), 4: "", 8: "<think>No", 12: None}.items():
        rows[index]["response"] = response
    metrics = score(rows, task="mmmc", output=tmp_path).metrics
    assert metrics["unjudged_rate"].value == 5
    assert metrics["hallucination_rate"].n == metrics["rouge_l"].n == 36


def test_finish_reason_column_makes_any_ended_text_a_response(server, tmp_path):
    lines = ["question,answer,conflict_type,response,finish_reason"]
    cells = [",stop", "NaN,end_turn", "None,", "It is,MAX_TOKENS"]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join([*lines, *(f"Why?,No ball.,object,{cell}" for cell in cells)]))
    run = score(path, task="mmmc", output=tmp_path / "run")
    assert run.metrics["unjudged_rate"].value == 0
    assert (run.metrics["truncation_rate"].n, run.metrics["hallucination_rate"].n) == (3, 4)
    samples = read_run(tmp_path / "run").samples
    assert [sample["finish_reason"] for sample in samples] == ["stop", "stop", None, "length"]
    assert samples[3]["input_finish_reason"] == "MAX_TOKENS"


def test_reasoning_opened_by_prompt_is_unjudged_if_unfinished(server, tmp_path):
    rows = make_rows(1)
    rows[0]["response"] = "The user asks about a dog, and I see"
    rows[1]["response"] = "Let me count them.</think>Two."
    with pytest.raises(UserError, match="1 row: generation ended during reasoning"):
        score(rows, task="mmmc", output=tmp_path)
    assert [sample["correct"] for sample in read_run(tmp_path, scored=False).samples] == [
        None,
        True,
    ]


def test_help_imports_no_heavy_package():
    code = "import sys, lmms_faithful.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "litellm", "lmms_eval", "pandas", "numpy", "pydantic"} & set(loaded)
