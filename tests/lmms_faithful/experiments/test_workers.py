"""`align` with real workers, on a tiny model."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from faithful_core.errors import UserError
from lmms_eval_tasks.runs import read_run
from lmms_faithful.cli import app
from lmms_faithful.experiments.align.pipeline import align, run_alignment
from lmms_faithful.experiments.align.recipe import AlignmentRecipe
from tests.support.scripted_workers import ScriptedWorkers, write_charts
from tests.support.tiny_models import get_tiny_model_path
from trainers.records import find_training_directories, read_training_record


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_CHARTQA_DATA", write_charts(tmp_path / "held.jsonl", range(3)))
    settings = {
        "model": str(get_tiny_model_path("llava")),
        "stages": ["sft1"],
        "explanations": {"source": write_charts(tmp_path / "explained.jsonl", range(10, 14))},
        "evaluation": {"task": "chartqa_faithfulness", "limit": 2, "max_new_tokens": 8},
        "sft1": {"learning_rate": 0.001},  # at 0.1 the model emits no text, which gets no verdict
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "recipe.yaml"


def test_align_command_resumes_trains_evaluates_and_prints_table(recipe, tmp_path):
    output = tmp_path / "out, 1"
    with pytest.raises(UserError, match="killed"):
        run_alignment(
            AlignmentRecipe.from_config(str(recipe)), output, ScriptedWorkers("train sft1")
        )

    result = CliRunner().invoke(app, ["align", "--config", str(recipe), "--output", str(output)])

    assert result.exit_code == 0, result.exception
    labels = [line.split("|")[1].strip() for line in result.stdout.strip().splitlines()[-2:]]
    assert labels == ["Base VLM", "SFT-1"]
    assert "reusing responses to 2 rows" in result.stderr
    assert "SFT-1: 2 of 2 responses were truncated" in result.stderr
    [adapter] = find_training_directories(output)
    assert read_training_record(adapter).status == "finished"
    [record] = output.rglob("alignment.json")
    run = read_run(Path(json.loads(record.read_text())["models"]["SFT-1"]["run"]))
    assert run.record.generation.model_args["peft"] == str(adapter)
    assert (run.record.limit, run.record.generation.settings["max_new_tokens"]) == (2, 8)


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"learning_rat": 1}, "--learning_rat is not a flag"), ({"max_steps": "few"}, "invalid int")],
)
def test_align_rejects_invalid_trainer_flag_before_any_launch(recipe, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        align(recipe, output=tmp_path / "out", dpo=flags)
    assert not (tmp_path / "out" / "responses").exists()
