"""Each trainer learns on each model family, and prefix sharing does not change its gradients."""

import json

import pytest
import torch
from peft import PeftModel
from torch.nn.functional import logsigmoid

from adapters.loading import load
from adapters.prompts import ask
from faithful_core.images import open_image
from lmms_eval_tasks.data.readers import read_rows
from tests.adapters.reference import add_lora, compute_reference_logprobs
from tests.support.tiny_models import FAMILIES, get_tiny_model_path
from tests.support.training_runs import (
    load_weights,
    read_logged_metric,
    reward_even_first_token,
    run_trainer,
)
from tests.support.trl_trainers import create_trl_trainer
from trainers.merge import merge_adapter


def write_recording_reward(tmp_path):
    """Return a reward function's name, and the file in which it records the responses."""
    (tmp_path / "spy.py").write_text(
        "import json, pathlib\n"
        "from tests.support.training_runs import reward_even_first_token\n"
        "def reward(completion_ids, **_):\n"
        "    pathlib.Path(__file__).with_name('seen.json').write_text(json.dumps(completion_ids))\n"
        "    return reward_even_first_token(completion_ids)\n"
    )
    return f"{tmp_path / 'spy.py'}:reward", tmp_path / "seen.json"


def compute_logprobs(vlm, row, response):
    ids = vlm.prompter.response_ids(response) if isinstance(response, str) else response
    return compute_reference_logprobs(vlm, ask(open_image(row["image"]), row["question"]), ids)


def compute_sft_loss(vlm, rows, _):
    return -torch.cat([compute_logprobs(vlm, row, row["answer"]) for row in rows]).mean()


def compute_dpo_loss(vlm, rows, _):
    """Compute the reference-free loss. `test_losses_equal_trl` covers standard DPO."""
    paired_rows = [rows[index ^ 1] for index in range(len(rows))]
    margins = [
        compute_logprobs(vlm, row, row["answer"]).sum()
        - compute_logprobs(vlm, row, paired_row["answer"]).sum()
        for row, paired_row in zip(rows, paired_rows, strict=True)
    ]
    return -logsigmoid(0.1 * torch.stack(margins)).mean()


def compute_reinforce_loss(vlm, rows, responses):
    """At the first step there is no KL, so each token's return is its response's reward."""
    logp = torch.cat(
        [compute_logprobs(vlm, row, ids) for row, ids in zip(rows, responses, strict=True)]
    )
    rewards = torch.tensor(reward_even_first_token(responses), dtype=torch.float32)
    returns = rewards.repeat_interleave(torch.tensor([len(ids) for ids in responses]))
    advantages = (returns - returns.mean()) / returns.std(correction=0)
    return -(advantages * (logp - logp.detach()).exp()).mean()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("trainer", "objective"),
    [
        ("sft", compute_sft_loss),
        ("dpo", compute_dpo_loss),
        ("reinforce_pp", compute_reinforce_loss),
    ],
)
def test_step_follows_reference_gradient_and_reduces_objective(
    trainer, objective, family, rows, tmp_path
):
    vlm = add_lora(load(get_tiny_model_path(family), device="cpu"))
    vlm.model.save_pretrained(tmp_path / "start")
    reward_name, responses_file = write_recording_reward(tmp_path)
    overrides = {
        "dpo": {"reference_free": True},
        "reinforce_pp": {"reward_funcs": reward_name},
    }.get(trainer, {})
    output = run_trainer(
        *(trainer, rows, tmp_path / "out", family),
        peft=tmp_path / "start",
        learning_rate=1e-3,
        train_sampling_strategy="sequential",
        per_device_train_batch_size=3,
        gradient_accumulation_steps=3,
        activation_checkpointing=family == "smolvlm",
        **overrides,
    )

    inputs = (
        read_rows(rows),
        json.loads(responses_file.read_text()) if responses_file.exists() else None,
    )
    loss = objective(vlm, *inputs)
    loss.backward()
    assert read_logged_metric(output, "loss") == [pytest.approx(loss.item(), abs=1e-4)]
    trained = load_weights(output)
    trainable = {
        name.replace(".default", ""): weight
        for name, weight in vlm.model.named_parameters()
        if weight.requires_grad
    }
    assert trainable.keys() == trained.keys()
    for name, weight in trainable.items():
        step = (weight - trained[name]) / 1e-3
        torch.testing.assert_close(step, weight.grad, atol=2e-4, rtol=2e-3)

    after = load(None, peft=output, device="cpu")
    with torch.no_grad():
        if trainer != "reinforce_pp":
            assert objective(after, *inputs) < loss
        else:  # The surrogate loss is always 0, so compare log-probabilities weighted by advantage.
            pairs = list(zip(*inputs, reward_even_first_token(inputs[1]), strict=True))
            mean = sum(reward for *_, reward in pairs) / len(pairs)
            gains = [
                (r - mean) * (compute_logprobs(after, *p) - compute_logprobs(vlm, *p)).sum()
                for *p, r in pairs
            ]
            assert sum(gains) > 0


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "instructblip"])
@pytest.mark.parametrize("trainer", ["sft", "dpo"])
def test_losses_equal_trl(trainer, family, rows, tmp_path):
    """The second step's loss shows that the updates were equal too. trl cannot run InstructBLIP."""
    start, vlm = tmp_path / "start", add_lora(load(get_tiny_model_path(family), device="cpu"))
    vlm.model.save_pretrained(start)
    shared_flags = {"optim": "sgd", "learning_rate": 0.003, "max_grad_norm": 0, "max_steps": 2}
    losses = read_logged_metric(
        run_trainer(trainer, rows, tmp_path / "out", family, peft=start, **shared_flags), "loss"
    )
    assert losses[1] < losses[0] - 1e-3

    trl_trainer = create_trl_trainer(
        trainer,
        vlm,
        read_rows(rows),
        output_dir=str(tmp_path),
        use_cpu=True,
        bf16=False,
        **shared_flags,
    )
    trl_trainer.train()
    assert losses == pytest.approx(
        [line["loss"] for line in trl_trainer.state.log_history[:2]], abs=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_reinforce_learns_toy_reward_from_chance_level(family, rows, tmp_path):
    """At temperature 1 the frozen random head cannot put much over 90% on the even tokens."""
    output = run_trainer(
        *("reinforce_pp", rows, tmp_path, family),
        optim="adamw_torch",
        max_steps=25,
        lora_r=8,
        learning_rate=0.015,
        temperature=0.6,
        lr_scheduler_type="constant",
        per_device_train_batch_size=128,
        num_generations=16,
        baseline=family.startswith("llava"),
        max_completion_length=1,
        save_strategy="no",
    )
    success = [(reward + 1) / 2 for reward in read_logged_metric(output, "reward")]
    assert 0.3 < success[0] < 0.7
    assert sum(success[-3:]) / 3 > 0.9


@pytest.mark.parametrize("family", FAMILIES)
def test_output_loads_in_peft_and_after_merge(family, rows, tmp_path):
    output = run_trainer("sft", rows, tmp_path / "out", family, learning_rate=0.3)
    merge_adapter(str(output), tmp_path / "merged", dtype="float32")
    row = read_rows(rows)[0]
    vlm = load(get_tiny_model_path(family), device="cpu")
    untrained = compute_logprobs(vlm, row, "red")
    vlm.model = PeftModel.from_pretrained(vlm.base_model, output)
    trained = compute_logprobs(vlm, row, "red")

    assert not torch.allclose(trained, untrained, atol=1e-2)
    assert not any("vis" in name or "qformer" in name for name in load_weights(output))
    for vlm in load(None, peft=output, device="cpu"), load(tmp_path / "merged", device="cpu"):
        torch.testing.assert_close(compute_logprobs(vlm, row, "red"), trained, atol=1e-3, rtol=1e-3)
