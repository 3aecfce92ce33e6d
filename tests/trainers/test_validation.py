"""Validation: its rows, its metrics, the best model and early stopping."""

import shutil

import pytest
import torch

from adapters.generation import Decoding, generate
from adapters.loading import load
from adapters.prompts import ask
from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from faithful_core.images import open_image
from lmms_eval_tasks.data.readers import read_rows
from lmms_faithful import score
from tests.adapters.reference import compute_reference_logprobs
from tests.support.mock_llm_server import ErrorReply, reply_as_conflict_judge
from tests.support.training_runs import (
    TRAINER_CLASSES,
    build_trainer_arguments,
    load_weights,
    read_logged_metric,
    run_trainer,
    write_training_rows,
)
from trainers.cli import parse_config
from trainers.data.loading import load_training_data
from trainers.records import read_metrics, read_training_record
from trainers.sft import SftTrainer

ADAM = {"optim": "adamw_torch", "learning_rate": 0.01}
LOSS_ONLY = {"eval_fraction": 0.25, "eval_task_metrics": False}


def load_data(dataset, **flags):
    config = parse_config(SftTrainer, build_trainer_arguments("sft", dataset, "unused", **flags))
    return load_training_data(config, SftTrainer.dataset_format)


def list_validation_steps(output):
    return [line["step"] for line in read_metrics(output) if "loss" not in line]


def get_image_ids(examples):
    return {example.row["image_id"] for example in examples}


def test_eval_fraction_holds_out_complete_images_for_every_seed(tmp_path):
    rows = write_training_rows(tmp_path, image_count=10)
    data = load_data(rows, eval_fraction=0.3)
    held_out = get_image_ids(data.validation.prompts)
    assert (len(data.examples), len(data.validation.prompts)) == (14, 6)
    assert get_image_ids(data.examples) == set(range(10)) - held_out
    other_seed = load_data(rows, eval_fraction=0.3, seed=7, max_samples=4)
    assert get_image_ids(other_seed.validation.prompts) == held_out
    other_split = load_data(rows, eval_fraction=0.3, data_seed=1)
    assert get_image_ids(other_split.validation.prompts) != held_out
    assert len(load_data(rows, eval_fraction=0.3, max_eval_samples=3).validation.prompts) == 4


def test_eval_fraction_keeps_copies_of_image_together(rows, tmp_path):
    first = read_rows(rows)[0]
    copies = [shutil.copy(first["image"], tmp_path / f"copy{index}.png") for index in range(4)]
    write_jsonl(
        tmp_path / "rows.jsonl",
        [{**first, "image": str(path), "image_id": index} for index, path in enumerate(copies)],
    )
    with pytest.raises(UserError, match=r"leaves no row to train on.*image count is 1"):
        load_data(tmp_path / "rows.jsonl", eval_fraction=0.25)


def test_test_rows_can_be_monitored_but_cannot_select_model(rows, caplog):
    assert load_data(rows, eval_dataset_name="mmmc_sample").validation.task.name == "mmmc_sample"
    assert "validation rows are a benchmark's test rows" in caplog.text
    with pytest.raises(UserError, match="test rows, so selecting a model by loss would inflate"):
        load_data(rows, eval_dataset_name="mmmc_sample", early_stopping_patience=2)


def test_validation_rows_with_training_image_are_counted(rows, caplog):
    load_data(rows, eval_dataset_name=rows, max_samples=2)
    assert "2 of the 8 validation rows have an image that is also trained on" in caplog.text


def test_validation_metrics_equal_those_of_saved_adapter(rows, server, tmp_path):
    flags = {"eval_dataset_name": rows, "eval_max_new_tokens": 12, "per_device_eval_batch_size": 3}
    output = run_trainer(
        "sft", rows, tmp_path / "out", max_steps=40, eval_steps=40, **flags, **ADAM
    )
    logged = read_metrics(output)[-1]

    vlm, records = load(None, peft=output, device="cpu"), read_rows(rows)
    conversations = [ask(open_image(row["image"]), row["question"]) for row in records]
    logprobs = [
        compute_reference_logprobs(vlm, conversation, vlm.prompter.response_ids(row["answer"]))
        for conversation, row in zip(conversations, records, strict=True)
    ]
    assert logged["eval_loss"] == pytest.approx(-torch.cat(logprobs).mean().item(), abs=1e-4)
    responses = generate(vlm, vlm.prompter.encode(conversations), Decoding(12))
    answered = [
        {**row, "response": vlm.prompter.decode(ids)}
        for row, ids in zip(records, responses, strict=True)
    ]
    write_jsonl(tmp_path / "responses.jsonl", answered)
    run = score(tmp_path / "responses.jsonl", task="mmmc", output=tmp_path / "run")
    expected = {f"eval_{name}": estimate.value for name, estimate in run.metrics.items()}
    assert {name: logged[name] for name in expected} == pytest.approx(expected)
    assert "eval_pair_accuracy" in expected
    assert logged["eval_hallucination_rate"] < 100


@pytest.mark.parametrize("trainer", TRAINER_CLASSES)
def test_validation_does_not_change_training(trainer, rows, server, tmp_path):
    flags = {"max_steps": 3, "lora_dropout": 0.2, "logging_steps": 3}
    plain = run_trainer(trainer, rows, tmp_path / "plain", **flags)
    validated = run_trainer(
        *(trainer, rows, tmp_path / "validated"),
        **{"eval_dataset_name": rows, "do_eval": True, "eval_steps": 2, "eval_on_start": True},
        **{"eval_max_new_tokens": 3, **flags},
    )
    torch.testing.assert_close(load_weights(validated), load_weights(plain), atol=0, rtol=0)
    assert [line for line in read_metrics(validated) if "loss" in line] == read_metrics(plain)
    assert list_validation_steps(validated) == [0, 2, 3]
    objective = "eval_loss" if trainer in ("sft", "dpo") else "eval_reward"
    for name in (objective, "eval_pair_accuracy"):
        assert len(read_logged_metric(validated, name)) == 3


@pytest.mark.parametrize(
    ("trainer", "overrides"),
    [
        ("sft", {}),
        ("sft", {"use_peft": False, "save_strategy": "best", "save_total_limit": 1}),
        ("dpo", {"eval_steps": None}),
        ("reinforce_pp", {"num_iterations": 2, "save_steps": 2}),
        ("grpo", {"metric_for_best_model": "rewards/reward_even_first_token/mean"}),
    ],
)
def test_early_stopping_saves_best_model(trainer, overrides, rows, tmp_path):
    """The direction is reversed and the rows are trained on, so the model soon stops improving."""
    is_rl = trainer not in ("sft", "dpo")
    flags = {
        "eval_dataset_name": rows,
        "eval_task_metrics": False,
        "eval_steps": 1,
        "max_steps": 30,
    }
    flags |= {"load_best_model_at_end": True, "greater_is_better": not is_rl, **overrides}
    output = run_trainer(trainer, rows, tmp_path, early_stopping_patience=2, **flags)
    values = read_logged_metric(output, "eval_reward" if is_rl else "eval_loss")
    best_step = values.index(min(values) if is_rl else max(values)) + 1
    record = read_training_record(output)
    assert (record.status, record.best_step) == ("finished", best_step)
    assert list_validation_steps(output) == list(range(1, best_step + 3))
    best_weights = load_weights(output / f"checkpoint-{best_step}")
    torch.testing.assert_close(load_weights(output), best_weights, atol=0, rtol=0)


@pytest.mark.parametrize("eval_steps", [1, None])
@pytest.mark.parametrize("last_kept_step", [2, 4])
def test_resume_keeps_best_model_and_early_stopping_count(
    last_kept_step, eval_steps, rows, tmp_path
):
    flags = {**LOSS_ONLY, "eval_steps": eval_steps, "save_steps": 1, "max_steps": 30}
    flags |= {"early_stopping_patience": 3, "early_stopping_threshold": 100}
    flags |= {"load_best_model_at_end": True, "eval_on_start": True}
    output = run_trainer("sft", rows, tmp_path, **flags)
    expected_weights, expected_metrics = load_weights(output), read_metrics(output)
    assert list_validation_steps(output) == [0, 1, 2, 3, 4]
    for step in range(last_kept_step + 1, 5):
        shutil.rmtree(output / f"checkpoint-{step}")
    read_training_record(output).model_copy(update={"status": "running"}).save(output)
    run_trainer("sft", rows, output, **flags)
    assert read_metrics(output) == expected_metrics
    torch.testing.assert_close(load_weights(output), expected_weights, atol=0, rtol=0)


def test_validation_can_be_added_to_resumed_run(rows, tmp_path):
    run_trainer("sft", rows, tmp_path, max_steps=1)
    flags = {"eval_dataset_name": rows, "eval_task_metrics": False, "eval_steps": 2}
    run_trainer("sft", rows, tmp_path, max_steps=4, resume_from_checkpoint=True, **flags)
    assert list_validation_steps(tmp_path) == [2, 4]


def test_unknown_metric_is_rejected_before_model_loads(rows, tmp_path):
    flags = {"model_name_or_path": "never-loaded", "eval_fraction": 0.25}
    with pytest.raises(UserError, match=r"must be one of loss, .*pair_accuracy.*got accuracy_"):
        run_trainer("sft", rows, tmp_path, metric_for_best_model="accuracy_", **flags)


def test_judge_failures_give_no_task_metric(rows, server, tmp_path):
    def fail_after_first_step(call):
        return ErrorReply(500) if any(tmp_path.glob("*/*.jsonl")) else reply_as_conflict_judge(call)

    server.script = fail_after_first_step
    flags = {"eval_fraction": 0.25, "eval_max_new_tokens": 2}
    output = run_trainer("sft", rows, tmp_path / "monitored", **flags)
    assert read_metrics(output)[-1]["eval_unjudged_rate"] == 100
    assert "eval_pair_accuracy" not in read_metrics(output)[-1]

    shutil.rmtree(output)
    with pytest.raises(UserError, match="validation did not compute eval_pair_accuracy"):
        run_trainer("sft", rows, output, metric_for_best_model="pair_accuracy", **flags)
