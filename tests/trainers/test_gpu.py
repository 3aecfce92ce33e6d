"""bf16, QLoRA, FSDP and DeepSpeed, on up to two GPUs."""

import pytest
import torch

from adapters.loading import load
from tests.support.distributed_runs import launch_trainers
from tests.support.training_runs import (
    TRAINER_CLASSES,
    build_trainer_arguments,
    load_weights,
    read_logged_metric,
    run_trainer,
)
from trainers.launch import RL_TRAINERS

pytestmark = pytest.mark.gpu

GPU_FLAGS = {"use_cpu": False, "optim": "adamw_torch", "learning_rate": 3e-3, "max_grad_norm": 1}
GPU_FLAGS |= {"save_steps": 3, "dataloader_num_workers": 0}
RL_FLAGS = {"max_steps": 30, "num_generations": 8, "learning_rate": 0.01, "temperature": 0.5}
RL_FLAGS["beta"] = 0.01


def create_flags(name, ranks=1, **overrides):
    size = (64 if name in RL_TRAINERS else 8) // ranks // 2
    batch_flags = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 2}
    trainer_flags = RL_FLAGS if name in RL_TRAINERS else {"max_steps": 6}
    return {**GPU_FLAGS, **trainer_flags, **batch_flags, **overrides}


def assert_training_improved(name, output):
    if name in RL_TRAINERS:
        rewards = read_logged_metric(output, "reward")
        assert sum(rewards[-3:]) / 3 > rewards[0] + 0.3
        assert read_logged_metric(output, "kl")[0] == pytest.approx(0, abs=0.02)
    else:
        assert read_logged_metric(output, "loss")[-1] < read_logged_metric(output, "loss")[0] - 0.02
    if (output / "adapter_config.json").exists():
        load(None, peft=output)
        assert any(weight.any() for key, weight in load_weights(output).items() if "lora_B" in key)
    else:
        load(output)


@pytest.mark.parametrize("family", ["instructblip", "qwen2_vl", "smolvlm"])
@pytest.mark.parametrize("name", TRAINER_CLASSES)
def test_bf16_training_improves_objective(name, family, rows, tmp_path):
    workers = {"dataloader_num_workers": None} if name == "sft" else {}
    assert_training_improved(
        name, run_trainer(name, rows, tmp_path, family, **create_flags(name, **workers))
    )


@pytest.mark.parametrize("name", TRAINER_CLASSES)
def test_qlora_training_improves_objective(name, rows, tmp_path):
    qlora = create_flags(name, load_in_4bit=True, activation_checkpointing=True)
    assert_training_improved(name, run_trainer(name, rows, tmp_path, **qlora))


@pytest.mark.parametrize("config", ["fsdp", "zero2", "zero3"])
def test_sharded_training_resumes_and_matches_unsharded(config, rows, tmp_path):
    """Each trainer, DPO from an adapter, full fine-tuning, and a resumed run."""
    if config != "fsdp":
        pytest.importorskip("deepspeed")
    ranks = min(torch.cuda.device_count(), 2)
    runs = {
        "sft": ("sft", {}),
        "dpo": ("dpo", {"peft": tmp_path / "sft"}),
        "rl": ("reinforce_pp", {}),
        "full": ("dpo", {"use_peft": False}),
        "resumed": ("sft", {"resume_from_checkpoint": tmp_path / "sft" / "checkpoint-3"}),
    }
    work = [
        (
            name,
            build_trainer_arguments(
                name,
                rows,
                tmp_path / directory,
                "qwen2_vl",
                **create_flags(name, ranks, **overrides),
            ),
        )
        for directory, (name, overrides) in runs.items()
    ]
    launch_trainers(work, config, rank_count=ranks)

    for directory, (name, _) in runs.items():
        assert_training_improved(name, tmp_path / directory)
    resumed, uninterrupted = load_weights(tmp_path / "resumed"), load_weights(tmp_path / "sft")
    torch.testing.assert_close(resumed, uninterrupted, atol=2e-3, rtol=2e-2)
    unsharded = run_trainer("sft", rows, tmp_path / "unsharded", "qwen2_vl", **create_flags("sft"))
    assert read_logged_metric(tmp_path / "sft", "loss") == pytest.approx(
        read_logged_metric(unsharded, "loss"), rel=0.02
    )
