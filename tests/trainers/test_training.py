"""Complete training runs: their output, resuming, and stopping on an error."""

import json
import re
import shutil
import sys

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from adapters.errors import ModelError
from adapters.loading import load
from adapters.prompts import ask
from faithful_core.errors import UserError
from faithful_core.files import JsonlLog, write_jsonl
from faithful_core.images import open_image
from lmms_eval_tasks.data.readers import read_rows
from tests.support.locks import hold_directory_lock
from tests.support.mock_llm_server import ErrorReply, reply_as_conflict_judge
from tests.support.tiny_models import get_tiny_model_path
from tests.support.training_runs import (
    TOY_RL_FLAGS,
    TRAINER_CLASSES,
    build_trainer_arguments,
    load_weights,
    read_logged_metric,
    run_trainer,
    start_process,
)
from trainers.cli import parse_config, train
from trainers.records import read_metrics, read_training_record
from trainers.sft import SftTrainer

ADAM = {"optim": "adamw_torch", "learning_rate": 0.01}
KL_FLAGS = {"grpo": {"beta": 0.01}}


def read_all_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_resume_after_kill_matches_uninterrupted_run(rows, tmp_path):
    settings = {
        **ADAM,
        "reward_funcs": "tests.support.training_runs.reward_until_killed",
        "per_device_train_batch_size": 6,
        "num_iterations": 2,
        "num_train_epochs": 2,
        "save_steps": 2,
    }
    killed = tmp_path / "killed"
    command = [
        "--trainer=reinforce_pp",
        *build_trainer_arguments("reinforce_pp", rows, killed, **settings),
    ]
    process = start_process([sys.executable, "-m", "trainers", *command], KILL_AT_ROLLOUT="3")
    output = process.communicate()[0]
    assert process.returncode == 1, output
    assert (read_training_record(killed).status, len(read_metrics(killed))) == ("running", 4), (
        output
    )

    run_trainer("reinforce_pp", rows, killed, **settings)
    uninterrupted = run_trainer("reinforce_pp", rows, tmp_path / "uninterrupted", **settings)
    torch.testing.assert_close(load_weights(killed), load_weights(uninterrupted), atol=1e-5, rtol=0)
    assert read_logged_metric(killed, "step") == list(range(1, 9))
    assert read_logged_metric(killed, "samples") == [6, 6, 8, 8, 14, 14, 16, 16]
    assert (killed / "completions.jsonl").read_text() == (
        uninterrupted / "completions.jsonl"
    ).read_text()
    assert (
        max(read_logged_metric(uninterrupted, "clipped_rate")[1::2])
        > 0
        == max(read_logged_metric(uninterrupted, "clipped_rate")[::2])
    )


@pytest.mark.parametrize(
    ("trainer", "overrides"),
    [("sft", {"lora_dropout": 0.1}), ("dpo", {}), ("dpo", {"use_peft": False})],
)
def test_resume_skips_incomplete_checkpoint(trainer, overrides, rows, tmp_path):
    settings = {
        **ADAM,
        **overrides,
        "per_device_train_batch_size": 3,
        "max_steps": 5,
        "save_steps": 2,
    }
    if overrides == {}:
        settings["peft"] = run_trainer("sft", rows, tmp_path / "start", **ADAM)
    uninterrupted = run_trainer(trainer, rows, tmp_path / "uninterrupted", **settings)
    truncated = shutil.copytree(uninterrupted, tmp_path / "truncated")
    shutil.rmtree(truncated / "checkpoint-5")
    next(truncated.glob("*model.safetensors")).unlink()
    (truncated / "checkpoint-4" / "trainer_state.json").write_text('{"global_step": 4')
    (truncated / "metrics.jsonl").write_bytes((truncated / "metrics.jsonl").read_bytes()[:-20])
    read_training_record(truncated).model_copy(update={"status": "running"}).save(truncated)

    run_trainer(trainer, rows, truncated, **settings)
    torch.testing.assert_close(load_weights(truncated), load_weights(uninterrupted), atol=0, rtol=0)
    assert read_metrics(truncated) == read_metrics(uninterrupted)
    assert not [path for path in truncated.glob("**/*/") if not path.name.startswith("checkpoint-")]


def test_resume_from_last_step_takes_no_further_step(rows, tmp_path):
    settings = {"per_device_train_batch_size": 2, "max_steps": 1, "lr_scheduler_type": "constant"}
    uninterrupted = load_weights(run_trainer("sft", rows, tmp_path, **settings))
    read_training_record(tmp_path).model_copy(update={"status": "running"}).save(tmp_path)
    run_trainer("sft", rows, tmp_path, **settings)
    assert read_logged_metric(tmp_path, "step") == [1]
    torch.testing.assert_close(load_weights(tmp_path), uninterrupted, atol=0, rtol=0)


def test_output_directory_of_another_run_is_not_modified(rows, tmp_path):
    output = run_trainer("sft", rows, tmp_path / "out")
    write_jsonl(tmp_path / "fewer.jsonl", read_rows(rows)[:4])
    before = read_all_files(output)
    assert run_trainer("sft", rows, output, logging_steps=5) == output
    for trainer, data, changes, cause in [
        ("sft", rows, {"learning_rate": 0.5}, "learning_rate is 0.02 there and 0.5 here"),
        ("sft", rows, {"seed": 1, "resume_from_checkpoint": True}, "seed is 42"),
        ("sft", rows, {"max_steps": 2}, "to train it further, add --resume_from_checkpoint"),
        ("sft", tmp_path / "fewer.jsonl", {}, "dataset_name is"),
        ("dpo", rows, {}, "trainer is sft there"),
    ]:
        with pytest.raises(UserError, match=f"holds another run: .*{cause}"):
            run_trainer(trainer, data, output, **changes)
    assert read_all_files(output) == before

    run_trainer("sft", rows, output, max_steps=2, resume_from_checkpoint=True)
    assert read_logged_metric(output, "step") == [1, 2]
    with pytest.raises(UserError, match="holds another run's"):
        run_trainer("sft", rows, output / "checkpoint-1")
    with hold_directory_lock(output), pytest.raises(UserError, match="Another command"):
        run_trainer("sft", rows, output)


def test_non_finite_loss_stops_run_and_keeps_checkpoints(rows, tmp_path):
    settings = {"max_steps": 9, "save_steps": 1, "learning_rate": 1e30, "warmup_steps": 1}
    with pytest.raises(UserError, match=r"(?s)not finite .* at step 3.*checkpoint-2"):
        run_trainer("sft", rows, tmp_path, **settings)
    assert read_training_record(tmp_path).status == "stopped"
    assert not (tmp_path / "adapter_model.safetensors").exists()
    load(None, peft=tmp_path / "checkpoint-1")


def test_unavailable_judge_stops_run_and_run_resumes_later(rows, server, tmp_path):
    settings = {"reward_funcs": None, "max_steps": 4, "save_steps": 100}
    server.script = lambda _: ErrorReply(401)
    with pytest.raises(UserError, match="scripted error"):
        run_trainer("reinforce_pp", rows, tmp_path, model_name_or_path="never-loaded", **settings)

    def fail_after_first_step(call):
        return ErrorReply(500) if len(read_metrics(tmp_path)) else reply_as_conflict_judge(call)

    server.script = fail_after_first_step
    with pytest.raises(UserError, match=r"(?s)got no reward.*scripted error.*checkpoint-2"):
        run_trainer("reinforce_pp", rows, tmp_path, **settings)
    assert read_logged_metric(tmp_path, "unjudged_rate") == [0, 100]
    assert read_logged_metric(tmp_path, "reward") == [-1]
    assert read_logged_metric(tmp_path, "grad_norm")[1] == 0

    server.script = reply_as_conflict_judge
    run_trainer("reinforce_pp", rows, tmp_path, **settings)
    assert read_logged_metric(tmp_path, "unjudged_rate") == [0, 100, 0, 0]
    assert read_logged_metric(tmp_path, "over_refusal_rate") == [0, 0, 0]


def test_incomplete_adapter_raises(rows, tmp_path):
    first = run_trainer("sft", rows, tmp_path / "first")
    save_file(dict(list(load_weights(first).items())[1:]), first / "adapter_model.safetensors")
    with pytest.raises(ModelError, match=r"Cannot load the adapter .*first onto"):
        run_trainer("dpo", rows, tmp_path / "second", peft=first)
    shutil.copy(first / "adapter_model.safetensors", first / "checkpoint-1")
    with pytest.raises(UserError, match=r"Cannot resume from .*checkpoint-1"):
        run_trainer("sft", rows, first, max_steps=2, resume_from_checkpoint=True)


def test_row_weight_scales_gradient(rows, tmp_path):
    """The weights 3 and 1 have a mean of 2, and 0 drops a row. Each step has one row."""

    def train_with_weights(name, *scales):
        weighted = [
            {**row, "weight": weight} for row, weight in zip(read_rows(rows), scales, strict=False)
        ]
        write_jsonl(tmp_path / f"{name}.jsonl", weighted)
        single_row_flags = {
            "per_device_train_batch_size": 1,
            "train_sampling_strategy": "sequential",
        }
        return read_logged_metric(
            run_trainer("sft", tmp_path / f"{name}.jsonl", tmp_path / name, **single_row_flags),
            "grad_norm",
        )

    weighted, unweighted = (
        train_with_weights("weighted", 3, 1, 0),
        train_with_weights("plain", None, ""),
    )
    assert len(weighted) == 2
    assert weighted[0] == pytest.approx(1.5 * unweighted[0])


@pytest.mark.parametrize("trainer", TRAINER_CLASSES)
def test_full_fine_tuning_changes_only_language_model(trainer, rows, tmp_path):
    overrides = KL_FLAGS.get(trainer, {})
    output = run_trainer(trainer, rows, tmp_path, use_peft=False, max_steps=2, **overrides)
    before, after = (
        load(path).base_model.state_dict() for path in (get_tiny_model_path("llava"), output)
    )
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed
    assert changed == {name for name in before if "language_model" in name or "lm_head" in name}
    if trainer != "sft":  # The reference keeps the initial weights.
        first, second = read_logged_metric(output, "margin" if trainer == "dpo" else "kl")
        assert first == pytest.approx(0, abs=1e-5) != second


@pytest.mark.parametrize("trainer", TRAINER_CLASSES)
def test_bf16_policy_initially_equals_reference(trainer, rows, tmp_path):
    output = run_trainer(
        trainer,
        rows,
        tmp_path,
        "qwen2_vl",
        bf16=True,
        dtype="bfloat16",
        max_steps=2,
        **KL_FLAGS.get(trainer, {}),
    )
    assert {weight.dtype for weight in load_weights(output).values()} == {torch.float32}
    assert min(read_logged_metric(output, "grad_norm")) > 0
    if trainer != "sft":
        assert read_logged_metric(output, "margin" if trainer == "dpo" else "kl")[0] == 0


def test_qlora_reduces_loss(rows, tmp_path):
    first, *_, last = read_logged_metric(
        run_trainer("sft", rows, tmp_path, load_in_4bit=True, max_steps=3), "loss"
    )
    assert last < first


def test_max_length_truncates_responses_but_not_prompts(rows, tmp_path):
    with pytest.raises(UserError, match=r"line \d: the prompt alone has \d+ tokens"):
        run_trainer("sft", rows, tmp_path / "short", max_length=8)
    single_row_flags = {"max_samples": 1, "per_device_train_batch_size": 1}
    with pytest.raises(UserError, match="the prompt alone has") as error:
        run_trainer(
            "sft",
            rows,
            tmp_path / "short",
            max_length=8,
            dataloader_num_workers=1,
            **single_row_flags,
        )
    length = int(str(error.value).partition("alone has ")[2].split()[0])
    truncated = run_trainer(
        "sft", rows, tmp_path / "truncated", max_length=length + 1, **single_row_flags
    )
    assert read_logged_metric(truncated, "response_length") == [1]


def test_tensorboard_receives_logged_metrics(rows, tmp_path):
    run_trainer("reinforce_pp", rows, tmp_path, report_to="tensorboard", max_steps=2)
    events = EventAccumulator(str(next(tmp_path.rglob("events.*")))).Reload()
    for name in ("reward", "response_length", "kl"):
        values = [event.value for event in events.Scalars(f"train/{name}")]
        assert values == pytest.approx(read_logged_metric(tmp_path, name), abs=1e-5)
    lines = (tmp_path / "completions.jsonl").read_text().splitlines()
    assert sum(json.loads(line)["reward"] for line in lines) == 8 * sum(
        read_logged_metric(tmp_path, "reward")
    )


def test_non_finite_gradient_stops_run_before_optimizer_step(rows, tmp_path):
    class NanGradientTrainer(SftTrainer):
        def compute_batch_loss(self, model, batch):
            loss = super().compute_batch_loss(model, batch)
            if self.state.global_step == 1:
                loss.register_hook(lambda gradient: gradient * torch.nan)
            return loss

    arguments = build_trainer_arguments(
        "sft", rows, tmp_path, max_steps=3, save_steps=1, logging_steps=3, max_grad_norm=1
    )
    with pytest.raises(UserError, match=r"(?s)gradient is not finite .* step 2.*checkpoint-1"):
        train(NanGradientTrainer, parse_config(SftTrainer, arguments))
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-1"]


def test_resume_from_corrupt_optimizer_state_names_checkpoint(rows, tmp_path):
    run_trainer("sft", rows, tmp_path)
    (tmp_path / "checkpoint-1" / "optimizer.pt").write_bytes(b"corrupt")
    with pytest.raises(UserError, match=r"Cannot resume from .*checkpoint-1"):
        run_trainer("sft", rows, tmp_path, max_steps=2, resume_from_checkpoint=True)


def test_rl_epoch_checkpoints_are_written_after_next_rollout(rows, tmp_path):
    run_trainer("reinforce_pp", rows, tmp_path, save_strategy="epoch", num_train_epochs=2)
    checkpoints = sorted(path.parent.name for path in tmp_path.glob("*/trainer_state.json"))
    assert checkpoints == ["checkpoint-1", "checkpoint-2"]


def test_neftune_noise_changes_sft_loss(rows, tmp_path):
    without_noise = run_trainer("sft", rows, tmp_path / "without")
    with_noise = run_trainer("sft", rows, tmp_path / "with", neftune_noise_alpha=50)
    assert read_logged_metric(with_noise, "loss") != read_logged_metric(without_noise, "loss")


@pytest.mark.parametrize("overrides", [{"per_device_train_batch_size": 1}, {"max_samples": 1}])
def test_reinforce_rejects_one_response_per_step(overrides, rows, tmp_path):
    with pytest.raises(UserError, match="at least 2 responses per step"):
        run_trainer("reinforce_pp", rows, tmp_path, model_name_or_path="never-loaded", **overrides)


def test_dpo_rejects_pair_that_truncation_makes_equal_before_first_step(rows, tmp_path):
    row = read_rows(rows)[0]
    pairs = [("red ball", "cat"), ("There is no dog", "There is no cat")]
    write_jsonl(
        tmp_path / "pairs.jsonl",
        [{**row, "chosen": one, "rejected": other} for one, other in pairs],
    )
    encoder = load(get_tiny_model_path("llava")).prompter
    [prompt] = encoder.encode([ask(open_image(row["image"]), row["question"])])
    flags = {"per_device_train_batch_size": 1, "train_sampling_strategy": "sequential"}
    arguments = ("dpo", tmp_path / "pairs.jsonl", tmp_path / "out")
    with pytest.raises(UserError, match=r"line 2: .* the same after truncation"):
        run_trainer(*arguments, max_length=len(prompt.ids) + 2, **flags)
    assert not read_metrics(tmp_path / "out")
    output = run_trainer(*arguments, max_length=len(prompt.ids) + 20, **flags)
    assert min(read_logged_metric(output, "grad_norm")) > 0


def test_run_without_gradient_warns(rows, tmp_path, caplog):
    (tmp_path / "constant.py").write_text("def reward(prompts):\n    return [1] * len(prompts)\n")
    run_trainer("grpo", rows, tmp_path / "varied", max_steps=2)
    assert "changed the weights" not in caplog.text
    reward = f"{tmp_path / 'constant.py'}:reward"
    run_trainer("grpo", rows, tmp_path / "constant", reward_funcs=reward, max_steps=2)
    assert "none of these 2 steps changed the weights" in caplog.text


def test_reward_receives_trainer_state_and_logging_hooks(rows, tmp_path):
    (tmp_path / "hooks.py").write_text(
        "def count_steps(completions, trainer_state, log_metric, log_extra, **_):\n"
        "    log_metric('planned_steps', trainer_state.max_steps)\n"
        "    log_extra('position', list(range(len(completions))))\n"
        "    return [trainer_state.global_step] * len(completions)\n"
    )
    rewards = [f"{tmp_path / 'hooks.py'}:count_steps", TOY_RL_FLAGS["reward_funcs"]]
    output = run_trainer(
        "grpo", rows, tmp_path / "out", reward_funcs=rewards, reward_weights=[3, 0.5], max_steps=2
    )
    assert read_logged_metric(output, "planned_steps") == [2, 2]
    assert read_logged_metric(output, "rewards/count_steps/mean") == [0, 1]
    first, second = read_logged_metric(output, "rewards/reward_even_first_token/mean")
    assert read_logged_metric(output, "reward") == [0.5 * first, 3 + 0.5 * second]
    lines = JsonlLog(output / "completions.jsonl").read()
    assert [line["position"] for line in lines] == [*range(8)] * 2
    assert [line["rewards"]["count_steps"] for line in lines] == [0] * 8 + [1] * 8


@pytest.mark.parametrize("family", ["llava", "smolvlm", "instructblip"])
def test_lora_target_name_does_not_reach_vision_encoder(family, rows, tmp_path):
    weights = load_weights(run_trainer("sft", rows, tmp_path, family, lora_target_modules="q_proj"))
    assert all(re.search(r"(language|text)_model.*q_proj", name) for name in weights)
    load(None, peft=tmp_path)


def test_lora_reaches_vision_encoder_only_through_pattern(rows, tmp_path):
    with pytest.raises(UserError, match="the language model has no module fc1"):
        run_trainer("sft", rows, tmp_path, lora_target_modules=["q_proj", "fc1"])
    weights = load_weights(run_trainer("sft", rows, tmp_path, lora_target_modules=".*fc1"))
    assert all("vision_tower" in name for name in weights)


def test_resume_keeps_vision_adapter_of_released_checkpoint(rows, tmp_path):
    """In release 0.2.0, a name in --lora_target_modules matched the vision encoder too."""
    flags = {"lora_target_modules": "q_proj", "save_only_model": True}
    run_trainer("sft", rows, tmp_path, **flags)
    model = load(get_tiny_model_path("llava")).base_model
    lora_config = LoraConfig(r=4, lora_alpha=32, target_modules=["q_proj"])
    get_peft_model(model, lora_config).save_pretrained(tmp_path / "checkpoint-1")
    run_trainer("sft", rows, tmp_path, max_steps=2, resume_from_checkpoint=True, **flags)
    assert load_weights(tmp_path).keys() == load_weights(tmp_path / "checkpoint-1").keys()
    assert any("vision_tower" in name for name in load_weights(tmp_path))
