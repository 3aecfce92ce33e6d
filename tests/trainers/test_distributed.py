"""Several ranks give the update of one process with the same global batch."""

from functools import cache

import pytest
import torch

from tests.support.distributed_runs import launch_trainers
from tests.support.training_runs import (
    TRAINER_CLASSES,
    build_trainer_arguments,
    load_weights,
    read_logged_metric,
    run_trainer,
)
from trainers.recipe_files import ACCELERATE_CONFIG_DIRECTORY
from trainers.records import read_metrics, read_training_record

# Eight rows, six per step: the second step leaves a rank without rows.
TRAINER_FLAGS = {
    "sft": {"lora_r": 2},
    "dpo": {},
    "reinforce_pp": {"num_generations": 2, "baseline": True, "beta": 0.5},
    "grpo": {"num_generations": 6, "loss_type": "grpo", "max_samples": 3},
}
TRAINER_METRICS = {
    "sft": ["response_length", "eval_loss"],
    "dpo": ["margin", "eval_loss", "eval_margin"],
    "reinforce_pp": ["reward", "kl", "response_length", "eval_reward", "eval_response_length"],
    "grpo": ["reward", "reward_std", "eval_reward"],
}
SHARED_FLAGS = {"num_train_epochs": 1, "save_steps": 1, "eval_steps": 1, "eval_task_metrics": False}
SHARED_FLAGS |= {"per_device_eval_batch_size": 3, "load_best_model_at_end": True}


def build_runs(rows, directory, **batch_flags):
    return [
        (
            name,
            build_trainer_arguments(
                name,
                rows,
                directory / name,
                eval_dataset_name=rows,
                **SHARED_FLAGS,
                **TRAINER_FLAGS[name],
                **batch_flags,
            ),
        )
        for name in TRAINER_CLASSES
    ]


@pytest.fixture(scope="module")
def train_single_process(rows, tmp_path_factory):
    """Return a function that trains each trainer's reference once for all tests."""

    @cache
    def train_single_process(name):
        flags = {"per_device_train_batch_size": 6, "eval_dataset_name": rows}
        flags |= SHARED_FLAGS | TRAINER_FLAGS[name]
        return run_trainer(name, rows, tmp_path_factory.mktemp(name), **flags)

    return train_single_process


def assert_equal_to_single_process(directory, train_single_process):
    for name in TRAINER_CLASSES:
        single_process = train_single_process(name)
        assert (directory / name / "checkpoint-1" / "rng_state_1.pth").exists()
        torch.testing.assert_close(
            load_weights(directory / name), load_weights(single_process), atol=1e-5, rtol=1e-4
        )
        for metric in ("loss", "grad_norm", "samples", *TRAINER_METRICS[name]):
            assert read_logged_metric(directory / name, metric) == pytest.approx(
                read_logged_metric(single_process, metric), abs=1e-3
            )
        assert min(read_logged_metric(single_process, "grad_norm")[:2]) > 0.01


def test_two_ranks_equal_single_process(rows, tmp_path, train_single_process):
    """With one response per batch, a prompt's responses are on different ranks."""
    batch_flags = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 3}
    launch_trainers(build_runs(rows, tmp_path, **batch_flags), "ddp")
    assert_equal_to_single_process(tmp_path, train_single_process)


def test_two_machines_equal_single_process(rows, tmp_path, train_single_process):
    runs = build_runs(rows, tmp_path, per_device_train_batch_size=3)
    launch_trainers(runs, "multi_node", machine_count=2)
    assert_equal_to_single_process(tmp_path, train_single_process)


def test_fsdp_equals_single_process_and_resumes(rows, server, tmp_path):
    """One launch shards every trainer, validates, loads the best model, and resumes."""
    start = run_trainer("sft", rows, tmp_path / "start", optim="adamw_torch", learning_rate=0.01)
    shared = {"max_steps": 3, "save_steps": 1, "eval_dataset_name": rows, "eval_steps": 1}
    shared |= {"eval_max_new_tokens": 3, "per_device_eval_batch_size": 3, "max_grad_norm": 1}
    adam = {"optim": "adamw_torch", "learning_rate": 1e-3, "adam_epsilon": 1e-3}
    worst = {"load_best_model_at_end": True, "greater_is_better": True}
    runs = {
        "sft": ("sft", "qwen2_vl", {**adam, **worst, "eval_on_start": True}),
        "dpo": ("dpo", "llava", {"peft": start}),
        "full": ("dpo", "llava", {"peft": start, "use_peft": False, **adam}),
        "reinforce_pp": ("reinforce_pp", "smolvlm", {"beta": 0.5}),
        "grpo": ("grpo", "llava", {**adam, "num_generations": 6}),
    }
    resumed_runs = {
        f"{name}_resumed": (
            *runs[name][:2],
            runs[name][2] | {"resume_from_checkpoint": tmp_path / name / "checkpoint-1"},
        )
        for name in ("grpo", "full")
    }
    batch_flags = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 3}
    launched = [
        (
            trainer,
            build_trainer_arguments(
                trainer, rows, tmp_path / name, family, **shared, **flags, **batch_flags
            ),
        )
        for name, (trainer, family, flags) in (runs | resumed_runs).items()
    ]
    launch_trainers(launched, "fsdp", "--mixed_precision", "no")

    for name, (trainer, family, flags) in runs.items():
        sharded = tmp_path / name
        assert (sharded / "checkpoint-1" / "pytorch_model_fsdp.bin").exists()
        single = run_trainer(
            *(trainer, rows, tmp_path / "single" / name, family),
            **shared | flags | {"per_device_train_batch_size": 6},
        )
        torch.testing.assert_close(
            load_weights(sharded), load_weights(single), atol=2e-5, rtol=1e-4
        )
        assert min(read_logged_metric(single, "grad_norm")[:2]) > 0.01
        assert read_logged_metric(sharded, "eval_pair_accuracy")
        for actual, expected in zip(read_metrics(sharded), read_metrics(single), strict=True):
            assert actual == pytest.approx(expected, abs=1e-3, rel=1e-3), name
    best_step = read_training_record(tmp_path / "sft").best_step
    assert best_step < 3
    best_weights = load_weights(tmp_path / "sft" / f"checkpoint-{best_step}")
    torch.testing.assert_close(load_weights(tmp_path / "sft"), best_weights, atol=0, rtol=0)
    for name in resumed_runs:
        expected = load_weights(tmp_path / name.removesuffix("_resumed"))
        torch.testing.assert_close(load_weights(tmp_path / name), expected, atol=1e-7, rtol=0)
        assert read_logged_metric(tmp_path / name, "step") == [2, 2, 3, 3]


def test_fsdp_on_two_machines_with_sharded_checkpoints_equals_single_process(rows, tmp_path):
    """`SHARDED_STATE_DICT` is accelerate's default. Rank 1 is the first rank of its machine.

    T5 has three tied embedding layers and no prefix sharing. In GRPO, each rank has one question
    of a pair.
    """
    shared = {"max_steps": 2, "optim": "adamw_torch", "learning_rate": 1e-3, "adam_epsilon": 1e-3}
    shared |= {"max_grad_norm": 1, "max_completion_length": 2}
    shared["reward_funcs"] = "tests.support.training_runs.reward_token_sum"
    pairs = {"num_generations": 3, "pair_reward": True, "include_reference_answer": True}
    runs = {"reinforce_pp": ("instructblip_t5", shared), "grpo": ("llava", shared | pairs)}
    config = (ACCELERATE_CONFIG_DIRECTORY / "fsdp.yaml").read_text()
    config_path = tmp_path / "sharded.yaml"
    config_path.write_text(config.replace("FULL_STATE_DICT", "SHARDED_STATE_DICT"))
    launched = [
        (
            name,
            build_trainer_arguments(
                name, rows, tmp_path / name, family, per_device_train_batch_size=3, **flags
            ),
        )
        for name, (family, flags) in runs.items()
    ]

    launch_trainers(launched, str(config_path), "--mixed_precision", "no", machine_count=2)

    for name, (family, flags) in runs.items():
        single = run_trainer(
            name, rows, tmp_path / "single" / name, family, per_device_train_batch_size=6, **flags
        )
        assert max(read_logged_metric(single, "grad_norm")) > 0.01
        assert (tmp_path / name / "checkpoint-2" / "pytorch_model_fsdp_0").is_dir()
        torch.testing.assert_close(
            load_weights(tmp_path / name), load_weights(single), atol=2e-5, rtol=1e-4
        )
