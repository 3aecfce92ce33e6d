"""A user's data, from `score` to tables and exports."""

import json
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
import yaml

from faithful_core.files import write_jsonl
from judges.settings import read_settings
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.mmmc.rows import get_conflict_type
from lmms_eval_tasks.registry import find_task
from lmms_faithful import UserError, compare, leaderboard, read_run, report, score, submit
from lmms_faithful.analysis.audit_labels import draw_audit
from tests.support.run_factories import (
    SALES_TABLE,
    invoke_cli,
    make_conflict_rows,
    make_conflict_run,
)

CHART_ROW = {"table": SALES_TABLE, "response": "Sales were 110 in 2019."}
ROWS = make_conflict_rows("arar")


def read_all_text(directory):
    return "".join(path.read_text() for path in directory.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("file_name", "flags", "label"),
    [
        ("pets.csv", [], "pets"),
        ("mmmc.csv", [], "mmmc.csv"),
        ("pets.csv", ["--dataset-name", "Zoo-v1.5"], "Zoo-v1.5"),
    ],
)
def test_custom_data_is_published_under_its_name(server, tmp_path, file_name, flags, label):
    pandas.DataFrame(ROWS).to_csv(tmp_path / file_name, index=False)
    run, submission = tmp_path / "run", tmp_path / "submissions/mine"
    printed = invoke_cli("score", tmp_path / file_name, "--task", "mmmc", "--output", run, *flags)
    assert f"\n{label}, judged by" in printed.stdout
    assert rf"\caption{{Results: {label}, judged" in compare([run]).build_tables()[0].to_latex()
    assert submit(run, submission).rejection_reason is None
    [model] = yaml.safe_load((submission / "model_card.yaml").read_text())["model-index"]
    assert model["results"][0]["dataset"] == {"type": label, "name": label}
    [record] = (submission / "every_eval_ever/data" / label).rglob("*.json")
    results = json.loads(record.read_text())["evaluation_results"]
    assert {result["evaluation_name"] for result in results} == {label}
    assert f"<h2>{label}," in leaderboard(submission.parent, tmp_path / "site").page.read_text()


def test_score_names_all_missing_columns_and_maps_them(server, tmp_path):
    names = {"question": "Q", "answer": "gold", "response": "output"}
    pandas.DataFrame(ROWS).rename(columns=names).to_json(tmp_path / "rows.json")
    arguments = ["score", tmp_path / "rows.json", "--task", "mmmc", "--output", tmp_path / "run"]
    with pytest.raises(UserError, match="no `question` and no `answer` and no `response` column"):
        invoke_cli(*arguments)
    invoke_cli(*arguments, *(f"--column={ours}={theirs}" for ours, theirs in names.items()))
    assert read_run(tmp_path / "run").metrics["hallucination_rate"].value == 50


def test_task_maps_columns_of_local_data(tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text("file,Q,answer,kind\na.png,How many?,None.,Count\n")
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(tmp_path / "rows.csv"))
    monkeypatch.setenv("FAITHFUL_COLUMNS", "image=file, question=Q, conflict_type=kind")
    [row] = find_task("mmmc").load_rows("test").rows
    assert row == {
        "image": str(tmp_path / "a.png"),
        "question": "How many?",
        "answer": "None.",
        "conflict_type": "count",
    }


def test_score_accepts_data_frame_with_nullable_columns(server):
    run = score(pandas.DataFrame(ROWS).convert_dtypes(), task="mmmc")
    assert (run.metrics["pair_accuracy"].value, run.metrics["pair_accuracy"].n) == (50, 4)


@pytest.mark.parametrize(
    "make_columns",
    [
        lambda message: {"response": message},
        lambda message: {"response": [{"role": "user", "content": "?"}, message]},
        lambda message: {"response": {"choices": [{"message": message, "finish_reason": "stop"}]}},
        lambda message: {"messages": [{"role": "user", "content": "?"}, message]},
    ],
)
def test_score_accepts_chat_format(server, make_columns):
    rows = [
        {name: value for name, value in row.items() if name != "response"}
        | make_columns(
            {"role": "assistant", "content": [{"type": "text", "text": row["response"]}]}
        )
        for row in ROWS
    ]
    samples = score(rows, task="mmmc").samples
    assert [sample["response"] for sample in samples] == [row["response"] for row in ROWS]


def test_score_joins_samples_log_with_task_rows(server, tmp_path):
    rows = find_task("mmmc_sample").load_rows("test").rows
    log = [
        {
            "doc_id": index,
            "input": rows[index]["question"],
            "target": rows[index]["answer"],
            "filtered_resps": [f"Response {index}."],
        }
        for index in (2, 0, 1)
    ]
    write_jsonl(path := tmp_path / "20270101_120000_samples_mmmc_sample.jsonl", log)
    run = score(path)
    assert (run.record.dataset_label, run.record.dataset.rows) == ("mmmc_sample", len(rows))
    assert [(sample["question"], sample["response"]) for sample in run.samples] == [
        (rows[index]["question"], f"Response {index}.") for index in range(3)
    ]
    write_jsonl(path, [log[0] | {"doc_id": 0}])
    with pytest.raises(UserError, match="line 1: `input` and `target` are not those of"):
        score(path)


def test_score_keeps_default_directory_until_exit():
    program = (
        "import gc; from lmms_faithful import read_run, score; "
        f"directory = score([{CHART_ROW!r}], task='chart_faithfulness', judge='local').directory; "
        "gc.collect(); print(read_run(directory).directory)"
    )
    directory = Path(subprocess.check_output([sys.executable, "-c", program], text=True).strip())
    assert directory.parent == read_settings().cache_dir / "runs"
    assert list(directory.parent.iterdir()) == []


def test_score_deletes_default_directory_after_error():
    with pytest.raises(UserError, match="tolerance"):
        score(ROWS, task="mmmc", tolerance=0.1)
    assert list((read_settings().cache_dir / "runs").iterdir()) == []


def test_score_accepts_returned_run():
    run = score([CHART_ROW], task="chart_faithfulness", judge="local", tolerance=0.15)
    strict_run = score(run, tolerance=0.01)
    assert (run.samples[0]["faithful"], strict_run.samples[0]["faithful"]) == (True, False)


def test_score_rejects_misspelled_target_column():
    with pytest.raises(UserError, match=r"`imageid` is not one of our columns.*`image_id`"):
        score(ROWS, task="mmmc", columns={"imageid": "question"})


def test_compare_breaks_down_by_custom_category(tmp_path):
    def make_run(name, stances):
        rows = make_conflict_rows(stances)
        for index, row in enumerate(rows[::2]):
            row["conflict_type"] = "count" if index < 2 else "Text reading"
        return make_conflict_run(tmp_path / name, stances, rows=rows)

    runs = [make_run("base", "aaar"), make_run("tuned", "rrar")]
    comparison = compare(runs, by="Conflict Type", metrics=["pair_accuracy"])
    *_, scores, differences = comparison.build_tables()
    assert [(row[0], row[1], row[3], row[4] and row[4].value) for row in scores.rows] == [
        ("count", "base", 2, 0),
        ("count", "tuned", 2, 100),
        ("text_reading", "base", 2, 50),
        ("text_reading", "tuned", 2, 50),
        ("(none)", "base", 4, None),
        ("(none)", "tuned", 4, None),
    ]
    assert [(row[0], row[4].value) for row in differences.rows] == [
        ("count", 100),
        ("text_reading", 0),
    ]
    with pytest.raises(UserError, match="has no column 'topic'"):
        compare(runs, by="topic")


def test_compare_command_selects_metrics_and_decimals(tmp_path):
    run = make_conflict_run(tmp_path / "run", "aar").directory
    assert "Pair accuracy ↑" in compare([run]).build_tables()[0].header
    flags = ["--metrics", "clean_accuracy,hallucination_rate", "--decimals", 1, "--format", "latex"]
    latex = invoke_cli("compare", run, *flags).stdout
    assert r"\label{tab:results}" in latex
    assert r"Model & Clean accuracy $\uparrow$ & Hallucination rate $\downarrow$ \\" in latex
    assert "& 66.7 [" in latex
    with pytest.raises(UserError, match="no run has judge_score"):
        compare([run], metrics=["judge_score"])


@pytest.mark.parametrize(
    "path", ["/private/a b/{}.jpg", "private/{}.jpg", r"private data\x\{}.JPG", "private/{}"]
)
def test_submit_accepts_path_as_image_id_and_publishes_no_directory(tmp_path, path):
    notes = ["in /home/my private files/a.txt today", "see private/x y/a.json now", "5 km/h"]
    rows = [row | {"image_id": path.format(row["image_id"]), "notes": notes} for row in ROWS]
    run = make_conflict_run(tmp_path / "run", "arar", rows=rows, model="private/runs/rl")
    run.record.generation.model_args = {"pretrained": "private/runs/rl", "cache_dir": "private/c"}
    assert submit(run, tmp_path / "out").rejection_reason is None
    assert "private" not in read_all_text(tmp_path / "out")
    assert read_run(tmp_path / "out").samples[0]["notes"] == [
        "in a.txt today",
        "see a.json now",
        "5 km/h",
    ]


def test_submit_does_not_repair_hash_of_edited_run(tmp_path):
    run = make_conflict_run(tmp_path / "run", "arar")
    run.samples[0]["question"] = "Another question?"
    assert "not those of the run" in submit(run, tmp_path / "out").rejection_reason


def test_audit_accepts_submission_without_images(tmp_path):
    rows = [row | {"image": "/nowhere/a.png"} for row in ROWS]
    submit(make_conflict_run(tmp_path / "run", "arar", rows=rows), tmp_path / "out")
    assert "No image" in draw_audit(tmp_path / "out", tmp_path / "audit.html").read_text()


@pytest.mark.parametrize(
    "name", ["results.md", "rates_by_conflict_type.png", "index.html", "leaderboard.json", "a.html"]
)
def test_commands_replace_only_their_files(tmp_path, name):
    output = tmp_path / "output"

    def write_output(stances):
        run = make_conflict_run(tmp_path / stances, stances)
        submit(run, tmp_path / "submissions" / stances)
        if name == "a.html":
            report(run, output / name)
        elif name in ("index.html", "leaderboard.json"):
            leaderboard(tmp_path / "submissions", output)
        else:
            compare([run], output=output)
        return {path.name: path.read_bytes() for path in output.iterdir()}

    first_files, second_files = write_output("aa"), write_output("ar")
    assert first_files[name] != second_files[name]
    (output / name).write_text("My notes")
    with pytest.raises(UserError, match=f"{name} exists, and lmms-faithful did not write"):
        write_output("rr")
    files = {path.name: path.read_bytes() for path in output.iterdir()}
    assert files == second_files | {name: b"My notes"}


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("None.", None),
        ("-", None),
        ("No conflict", None),
        ("Object.", "object"),
        ("Count", "count"),
    ],
)
def test_get_conflict_type_normalizes_spelling(spelling, expected):
    assert get_conflict_type(Row({"conflict_type": spelling}, "row 1")) == expected
