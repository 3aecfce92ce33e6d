import json
import shutil

import pytest
from PIL import Image
from typer.testing import CliRunner

from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from judges.settings import read_settings
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.registry import find_task
from lmms_faithful import score
from lmms_faithful.cli import app
from lmms_faithful.datasets.charts.builder import build_charts
from lmms_faithful.datasets.charts.explanation_sources import ChartRecipe
from tests.support.mock_llm_server import ErrorReply


def run_build(output, **recipe):
    return build_charts(ChartRecipe(**recipe), output, read_settings(judge="local"))


def write_source_rows(directory, **columns):
    """Write rows for twelve charts, each with the value 48 for Peru."""
    Image.new("RGB", (4, 4)).save(directory / "chart.png")
    tables = [f"Country,Sales\nPeru,48\nChile,{n}\n" for n in range(1, 13)]
    rows = [
        {"image": "chart.png", "table": table, **dict(zip(columns, values, strict=True))}
        for table in tables
        for values in (zip(*columns.values(), strict=True) if columns else [()])
    ]
    write_jsonl(directory / "rows.jsonl", rows)
    return str(directory / "rows.jsonl")


def test_build_charts_output_is_relocatable_and_verified(tmp_path, monkeypatch):
    command = ["build", "charts", "--charts", "4", "--questions", "2", "--output"]
    assert (
        "8 train and 4 test rows" in CliRunner().invoke(app, [*command, str(tmp_path / "a")]).output
    )
    monkeypatch.setenv("FAITHFUL_CHARTQA_DATA", str(shutil.move(tmp_path / "a", tmp_path / "b")))
    train, test = (
        find_task("chartqa_faithfulness").load_rows(name).rows for name in ("train", "test")
    )
    assert not {row["chart_hash"] for row in train} & {row["chart_hash"] for row in test}
    assert Image.open(train[0]["image"]).size == (512, 512)
    explained = [row.with_columns(response=row["explanation"]) for row in train]
    run = score(explained, task="chart_faithfulness", output=tmp_path / "run")
    assert run.metrics["verified_rate"].value == run.metrics["qa_accuracy"].value == 100


def test_build_charts_reruns_same_build_and_rejects_another(tmp_path):
    source = write_source_rows(tmp_path)
    run_build(tmp_path / "out", source=source, charts=3)
    first = (tmp_path / "out/train.jsonl").read_bytes()
    assert run_build(tmp_path / "out", source=source, charts=3).rows["train"] == 3
    for output in (tmp_path / "out", tmp_path):
        with pytest.raises(UserError, match="another --output"):
            run_build(output, source=source, charts=3, seed=1)
    assert (tmp_path / "out/train.jsonl").read_bytes() == first


def test_build_charts_generates_questions_for_real_tables_in_disjoint_splits(tmp_path, test_data):
    record = run_build(tmp_path, source=str(test_data / "chartqa/questions.jsonl"), questions=2)
    train, test = (read_rows(tmp_path / f"{name}.jsonl") for name in ("train", "test"))
    assert len(train) == record.rows["train"] > 120
    assert not {row["image"] for row in train} & {row["image"] for row in test}


def test_build_charts_keeps_only_correct_and_verified_teacher_explanations(tmp_path, server):
    replies = {
        "good": ("Peru has 48.", 48),
        "wrong answer": ("Peru has 48.", "7"),
        "unsupported claim": ("Peru has 90.", "48"),
        "uncertain claim": ("Peru has 48. Peru is red.", "48"),
        "no claims": ("", "48"),
    }
    source = write_source_rows(tmp_path, question=list(replies), answer=["48"] * 5)
    server.script = lambda call: dict(
        zip(("explanation", "answer"), replies[call.data["question"]], strict=True)
    )
    record = run_build(tmp_path / "out", source=source, charts=2, teacher="openai/teacher")
    kept = [row["explanation"] for row in read_rows(tmp_path / "out/train.jsonl")]
    assert kept == ["Peru has 48.\nAnswer: 48"] * 2
    assert record.dropped == dict.fromkeys(list(replies)[1:], 2)
    assert json.loads((tmp_path / "out/build.json").read_text())["dropped"] == record.dropped
    assert {tuple(call.data) for call in server.calls} == {("question",)}


def test_build_charts_stops_if_teacher_fails(tmp_path, server):
    server.script = lambda call: ErrorReply(500, "out of memory")
    with pytest.raises(UserError, match="out of memory"):
        run_build(tmp_path / "out", source=write_source_rows(tmp_path), teacher="openai/teacher")
    assert not (tmp_path / "out/train.jsonl").exists()


def test_build_charts_verifies_source_explanations(tmp_path):
    source = write_source_rows(
        tmp_path, question=["Peru?"], answer=[48], response=["Peru is 9. Answer: 48"]
    )
    with pytest.raises(UserError, match="No explanation is correct and verified"):
        run_build(tmp_path / "out", source=source)
