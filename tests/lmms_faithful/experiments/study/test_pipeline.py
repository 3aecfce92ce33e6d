"""Which steps `study` runs, on which rows and from which weights."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from faithful_core.errors import UserError
from lmms_eval_tasks.data.readers import read_rows
from lmms_faithful.cli import app
from lmms_faithful.experiments.study.pipeline import run_study
from lmms_faithful.experiments.study.recipe import StudyRecipe
from tests.support.scenes import write_gqa_files
from tests.support.scripted_workers import ScriptedWorkers
from tests.support.tiny_models import get_tiny_model_path
from trainers.recipe_files import list_builtin_files

RL_FLAGS = {"config": "mmmc-rl", "lr_scheduler_type": "constant"}


def make_source(directory):
    return [{"annotations": f"{directory}/graphs.json", "images": f"{directory}/photos"}]


def make_response(row, job):
    """Any trained model refuses every question, and the base model none."""
    return "There is no such thing." if "peft" in job.load_options else row["answer"].upper()


@pytest.fixture
def defaults(tmp_path, server):
    write_gqa_files(tmp_path / "seen", 6)
    write_gqa_files(tmp_path / "unseen", 3, shade=200)
    return {
        "model": "org/base",
        "root": str(tmp_path),
        "train": {"photos": make_source("seen"), "builds": 2},
        "tests": {"unseen": {"photos": make_source("unseen"), "limit": 3}},
        "seeds": [0, 1],
        "methods": {
            "SFT": {"flags": {"config": "mmmc-sft"}},
            "SFT + RL": {"after": "SFT", "flags": RL_FLAGS, "checkpoints": [2]},
        },
    }


@pytest.fixture
def run_recipe(defaults, tmp_path):
    def run_recipe(failing_step=None, **changes):
        workers = ScriptedWorkers(failing_step, make_response)
        recipe = StudyRecipe.model_validate(defaults | changes)
        return workers, run_study(recipe, tmp_path / "out", workers)

    return run_recipe


def test_study_chains_methods_per_seed_and_aggregates_seeds(run_recipe):
    workers, result = run_recipe()

    for seed in (0, 1):
        sft, rl = workers.flags[f"sft-seed{seed}"], workers.flags[f"sft-rl-seed{seed}"]
        assert (sft["seed"], sft["peft"]) == (seed, None)
        assert (rl["seed"], rl["peft"]) == (seed, sft["output_dir"])
    assert [job.request.task for job in workers.jobs[:3]] == ["mmmc", "mmmc_pe", "mmmc"]
    results, refusals, episodes = result.build_tables()
    rows = [["Base", 1], ["Prompt", 1], ["SFT", 2], ["SFT + RL", 2]]
    assert [row[:2] for row in results.rows] == rows
    assert [row[3].value for row in refusals.rows] == [0, 0, 100, 100]  # over-refusal
    assert [row[:2] for row in episodes.rows] == [["SFT + RL", 16], ["SFT + RL", 32]]
    assert workers.jobs[-1].load_options["peft"].endswith("checkpoint-2")
    assert len(json.loads((result.directory / "study.json").read_text())["runs"]) == 7


def test_study_resume_runs_only_unfinished_steps(run_recipe):
    with pytest.raises(UserError, match="killed"):
        run_recipe("train sft-rl-seed1")
    workers, first = run_recipe()
    assert [job for job in workers.finished_steps if job.startswith("train")] == [
        "train sft-rl-seed1"
    ]
    workers, second = run_recipe()
    assert (workers.finished_steps, second.directory) == ([], first.directory)


def test_study_with_another_judge_retrains_only_rl(run_recipe):
    run_recipe(seeds=[0])
    workers, _ = run_recipe(seeds=[0], judge="openai/other")
    assert [job for job in workers.finished_steps if job.startswith("train")] == [
        "train sft-rl-seed0"
    ]


def test_study_validation_holds_out_training_images_and_reads_no_test_set(run_recipe):
    workers, _ = run_recipe(
        validation=True, seeds=[0], tests={"absent": {"photos": make_source("absent")}}
    )
    trained = {Path(row["image"]).resolve() for row in workers.read_training_rows("sft-seed0")}
    held_out = {Path(row["image"]).resolve() for row in read_rows(workers.jobs[0].request.data)}
    assert trained.isdisjoint(held_out)
    assert len(held_out) == 2
    assert all("seen" in image.parts for image in held_out)


def test_study_fits_self_check_on_training_rows_and_passes_inference_options(run_recipe):
    methods = {
        "VCD": {"inference": {"vcd": True, "vcd_alpha": 2}},
        "Check": {"inference": {"self_check": True}},
        "Fixed": {"inference": {"self_check": True, "self_check_threshold": 0.5}},
    }
    workers, result = run_recipe(methods=methods, calibration_rows=10)

    calibration, _, _, vcd, fitted, fixed = workers.jobs
    calibration_rows = read_rows(calibration.request.data)
    assert len(calibration_rows) == 10
    assert all("seen" in Path(row["image"]).resolve().parts for row in calibration_rows)
    assert (vcd.inference.vcd_alpha, fixed.inference.self_check_threshold) == (2, 0.5)
    assert fitted.inference.self_check_threshold == pytest.approx(0.8)
    assert [row[0] for row in result.build_tables()[0].rows] == ["Base", "Prompt", *methods]
    assert (
        "Check: self_check_threshold=0.8, fitted on 10 rows of `train`." in result.collect_notes()
    )
    runs = json.loads((result.directory / "study.json").read_text())["runs"]
    assert runs[3]["inference"] == fitted.inference.get_settings()

    methods["VCD"]["inference"]["vcd_noise_step"] = 999
    workers, _ = run_recipe(methods=methods, calibration_rows=10)
    assert [job.inference.vcd_noise_step for job in workers.jobs] == [999]


def test_study_selects_checkpoint_by_judged_metric(run_recipe):
    flags = {"config": "mmmc-sft", "eval_fraction": 0.2, "load_best_model_at_end": True}
    methods = {"SFT": {"flags": flags | {"metric_for_best_model": "eval_pair_accuracy"}}}
    _, result = run_recipe(methods=methods, seeds=[0])
    assert result.results[-1].model.episodes == 24  # at step 3 of 4

    workers, _ = run_recipe(methods=methods, seeds=[0], judge="openai/other")
    assert "train sft-seed0" in workers.finished_steps


def test_study_error_for_responses_without_answer_names_recipe_settings(defaults, tmp_path):
    workers = ScriptedWorkers(make_response=lambda row, job: "<think>Let me see")
    recipe = StudyRecipe.model_validate(defaults | {"seeds": [0], "max_reasoning_tokens": 7})
    with pytest.raises(UserError, match=r"(?s)responses of base.*`max_reasoning_tokens`") as caught:
        run_study(recipe, tmp_path / "out", workers)
    assert "--gen_kwargs" not in str(caught.value)
    assert workers.jobs[0].request.generation["max_reasoning_tokens"] == 7


def test_study_rejects_test_image_that_copies_training_image(run_recipe, tmp_path):
    write_gqa_files(tmp_path / "copied", 6)
    with pytest.raises(UserError, match=r"`tests\.copy`: .*copied.* is also a training image"):
        run_recipe(tests={"copy": {"photos": make_source("copied")}})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {}}, "^train: set either `task` or `photos`"),
        ({"train": {"task": "chartqa_faithfulness"}}, "choose an MMMC task"),
        ({"seeds": [1, 1]}, "each once"),
        ({"methods": {"Base": {"flags": RL_FLAGS}}}, "choose another name"),
        ({"methods": {"RL": {"flags": RL_FLAGS, "after": "SFT"}}}, "a method above it"),
        ({"methods": {"RL": {"flags": {"beta": 1}}}}, r"`methods\.RL\.flags\.config` must name"),
        ({"methods": {"RL": {"flags": {"config": "mmmc-rl"}, "checkpoints": [1]}}}, "constant"),
        ({"methods": {"A": {}}}, "either `flags` or `inference`"),
        ({"methods": {"A": {"inference": {}}}}, "must set `vcd` or `self_check`"),
        ({"methods": {"A": {"inference": {"vcd": True}, "seeds": [1]}}}, "need `flags`"),
        ({"methods": {"A": {"inference": {"vcd_beta": 0.5}}}}, "no effect without vcd=True"),
    ],
)
def test_invalid_recipe_error_names_the_key(changes, message):
    with pytest.raises(UserError, match=message):
        StudyRecipe.from_config("mmmc-paper", **changes).resolve_training_specs()


@pytest.mark.parametrize("name", list_builtin_files(StudyRecipe.builtin_directory))
def test_builtin_recipe_has_both_trainers_and_uses_no_llm(name):
    recipe = StudyRecipe.from_config(name)
    assert {spec.trainer for spec in recipe.resolve_training_specs().values()} == {
        "sft",
        "reinforce_pp",
    }
    assert recipe.judge is None


def test_study_command_trains_and_evaluates_real_model(defaults, tmp_path):
    flags = {"config": "mmmc-rl", "max_steps": 1, "max_completion_length": 4}
    overrides = {
        "model": str(get_tiny_model_path("llava")),
        "max_new_tokens": 4,
        "keep_features": True,
    }
    overrides |= {"seeds": [0], "methods": {"RL": {"flags": flags}}}
    overrides["tests"] = defaults["tests"] | {"sample": {"task": "mmmc_sample", "limit": 1}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(defaults | overrides, sort_keys=False))
    output = tmp_path / "out"

    arguments = ["study", "--config", str(tmp_path / "recipe.yaml"), "--output", str(output)]
    result = CliRunner().invoke(app, arguments)

    assert result.exit_code == 0, result.exception
    labels = [line.split("|")[1].strip() for line in result.stdout.strip().splitlines()[-3:]]
    assert labels == ["Base", "Prompt", "RL"]
    rows = [json.loads(file.read_text())["samples"] for file in output.glob("runs/*/run.json")]
    assert sorted(rows) == [2, 2, 2, 6, 6, 6]
    assert any(output.glob("features/*/*.safetensors"))
    assert any(output.glob("results/*/training_reinforce_pp.png"))


def test_study_evaluates_transfer_set_of_another_benchmark(run_recipe, test_data, monkeypatch):
    monkeypatch.setenv("FAITHFUL_CHARTHAL_DATA", str(test_data / "charthal"))
    methods = {"SFT": {"flags": {"config": "mmmc-sft"}}}
    tests = {"charts": {"task": "charthal", "limit": 2}}
    workers, result = run_recipe(tests=tests, methods=methods, seeds=[0])
    assert [job.request.task for job in workers.jobs] == ["charthal", "charthal_pe", "charthal"]
    assert "ChartHal score ↑" in result.build_tables()[0].header
