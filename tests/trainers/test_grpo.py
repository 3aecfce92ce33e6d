"""GRPO equals trl's on the same rollouts, and REINFORCE++'s KL loss follows its definition."""

import shutil
from itertools import groupby

import pytest
import torch
from peft import get_peft_model_state_dict

from adapters.loading import load
from adapters.prompts import ask
from faithful_core.files import JsonlLog
from faithful_core.images import open_image
from lmms_eval_tasks.data.readers import read_rows
from tests.adapters.reference import add_lora, compute_reference_logprobs
from tests.support.tiny_models import get_tiny_model_path
from tests.support.training_runs import (
    load_weights,
    read_logged_metric,
    reward_token_sum,
    run_trainer,
)
from tests.support.trl_trainers import create_trl_trainer

SHARED_FLAGS = {"optim": "sgd", "learning_rate": 0.005, "max_grad_norm": 0, "max_steps": 4}
SHARED_FLAGS |= {"num_generations": 4, "num_iterations": 2, "max_completion_length": 6}
SHARED_FLAGS |= {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2}


def reward_length(completion_ids, log_extra, **_):
    """Reward long responses, except where `reward_token_sum` is None, and log their token ids."""
    log_extra("ids", completion_ids)
    return [None if ids[-1] % 5 == 0 else len(ids) / 3 for ids in completion_ids]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A random adapter on a model with many end tokens, so that response lengths differ."""
    directory = tmp_path_factory.mktemp("start")
    # This family has no BOS token, which trl would omit.
    model_path = shutil.copytree(get_tiny_model_path("qwen2_vl"), directory / "model")
    vlm = load(model_path, device="cpu")
    end_ids = [*vlm.prompter.stop_ids, *range(7, vlm.text_config.vocab_size, 7)]
    vlm.generation_config.eos_token_id = sorted({*end_ids, vlm.pad_id} - {*vlm.placeholder_ids})
    vlm.generation_config.save_pretrained(model_path)
    add_lora(vlm).model.save_pretrained(directory / "adapter")
    return directory / "adapter"


def write_reward_file(directory):
    (directory / "length.py").write_text("from tests.trainers.test_grpo import reward_length\n")
    return f"{directory / 'length.py'}:reward_length"


def read_rollouts(output):
    lines = JsonlLog(output / "completions.jsonl").read()
    return [[line["ids"] for line in step] for _, step in groupby(lines, lambda line: line["step"])]


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"loss_type": "grpo", "beta": 0.3, "temperature": 1.2},
        {"loss_type": "dr_grpo", "scale_rewards": "none", "reward_weights": [2.0, -0.5]},
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.01},
        {"importance_sampling_level": "sequence", "beta": 0.3, "scale_rewards": "batch"},
        {"epsilon": 0.02, "epsilon_high": 0.05, "delta": 1.06, "mask_truncated_completions": True},
        {"multi_objective_aggregation": "normalize_then_sum", "reward_weights": [1.0, 0.3]},
        {"beta": 0.3, "use_bias_correction_kl": False, "num_iterations": 1},
        {"loss_type": "grpo", "num_iterations": 1, "mask_truncated_completions": True},
    ],
    ids=lambda flags: "-".join(flags) or "defaults",
)
def test_grpo_losses_and_weights_equal_trl(flags, start, rows, tmp_path):
    flags = SHARED_FLAGS | flags
    output = run_trainer(
        *("grpo", rows, tmp_path / "out"),
        model_name_or_path=None,
        peft=start,
        reward_funcs=[
            f"{reward_token_sum.__module__}.reward_token_sum",
            write_reward_file(tmp_path),
        ],
        shuffle_dataset=False,
        collapse_patience=0,
        **flags,
    )
    rollouts = read_rollouts(output)
    assert len({len(ids) for ids in rollouts[0]}) > 1
    assert max(read_logged_metric(output, "unjudged_rate")) > 0

    vlm = load(None, peft=start, trainable=True, device="cpu")
    trl_trainer = create_trl_trainer(
        *("grpo", vlm, read_rows(rows), [reward_token_sum, reward_length]),
        output_dir=str(tmp_path),
        use_cpu=True,
        bf16=False,
        **flags,
    )
    trl_trainer._generate_single_turn = lambda *_: (rollouts.pop(0), None, None)
    trl_trainer.train()
    assert not rollouts
    for name in ("loss", "grad_norm", "reward", "reward_std", "rewards/reward_length/mean"):
        expected = [line[name] for line in trl_trainer.state.log_history if name in line]
        assert read_logged_metric(output, name) == pytest.approx(expected, abs=2e-5, rel=1e-3), name
    assert min(read_logged_metric(output, "grad_norm")) > 0.01
    expected_weights = get_peft_model_state_dict(vlm.model)
    torch.testing.assert_close(load_weights(output), expected_weights, atol=1e-5, rtol=1e-4)


def test_reinforce_kl_loss_is_beta_times_mean_k2(start, rows, tmp_path):
    """Whitened advantages sum to 0, so on a new rollout the loss is the KL term alone."""
    output = run_trainer(
        *("reinforce_pp", rows, tmp_path / "out"),
        model_name_or_path=None,
        peft=start,
        reward_funcs=write_reward_file(tmp_path),
        **{"use_kl_loss": True, "beta": 2, "baseline": True, "num_generations": 2},
        **{"per_device_train_batch_size": 16, "max_steps": 2, "save_steps": 1},
        **{"train_sampling_strategy": "sequential", "max_completion_length": 6},
    )
    policy, reference = (load(None, peft=path) for path in (output / "checkpoint-1", start))
    log_ratios = []
    for index, ids in enumerate(read_rollouts(output)[1]):
        row = read_rows(rows)[index // 2]
        conversation = ask(open_image(row["image"]), row["question"])
        if ids[-1] % 5:
            logprobs = [
                compute_reference_logprobs(vlm, conversation, ids) for vlm in (policy, reference)
            ]
            log_ratios.append(logprobs[0] - logprobs[1])
    expected = 2 * (torch.cat(log_ratios).square() / 2).mean().item()
    assert expected > 1e-3
    assert read_logged_metric(output, "loss") == pytest.approx([0, expected], abs=1e-5, rel=1e-3)
