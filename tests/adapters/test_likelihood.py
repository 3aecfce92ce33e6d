import os
import subprocess
import sys

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from adapters.generation import Decoding, generate
from adapters.likelihood import response_logprobs
from adapters.loading import load
from tests.adapters.reference import (
    add_lora,
    compute_reference_logprobs,
    create_conversations,
    encode_reference_inputs,
)
from tests.support.tiny_models import BUILDERS, CURRENT_FAMILIES, FAMILIES, get_tiny_model_path

ANSWERS = ["red", "There is no ball.", "yes a cat", "", "two", "the dog", "yes a dog", "blue"]


def compute_gradients(vlm, logprobs):
    vlm.model.zero_grad()
    weights = torch.linspace(-1, 2, logprobs.numel(), device=logprobs.device)
    (logprobs.flatten() * weights).sum().backward()
    return {n: p.grad.clone() for n, p in vlm.model.named_parameters() if p.grad is not None}


def compute_actual_and_reference(vlm, conversations):
    responses = [vlm.prompter.response_ids(text) for text in ANSWERS[: len(conversations)]]
    reference = [
        compute_reference_logprobs(vlm, *pair)
        for pair in zip(conversations, responses, strict=True)
    ]
    actual, mask = response_logprobs(vlm, vlm.prompter.encode(conversations), responses)
    assert mask.sum(1).tolist() == list(map(len, responses))
    return actual, pad_sequence(reference, batch_first=True)


def assert_matches_reference(vlm, conversations):
    actual, reference = compute_actual_and_reference(vlm, conversations)
    torch.testing.assert_close(actual, reference, atol=1e-4, rtol=1e-4)
    expected = compute_gradients(vlm, reference)
    largest = max(gradient.abs().max().item() for gradient in expected.values())
    torch.testing.assert_close(
        compute_gradients(vlm, actual), expected, atol=1e-4 * largest, rtol=1e-4
    )
    assert largest > 0.1


@pytest.mark.parametrize("family", BUILDERS)
def test_lora_logprobs_and_gradients_match_reference(family):
    assert_matches_reference(
        add_lora(load(get_tiny_model_path(family), device="cpu")), create_conversations()
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_trainable_vision_encoder_gradients_match_reference(family):
    assert_matches_reference(
        load(get_tiny_model_path(family), device="cpu"), create_conversations()
    )


@pytest.mark.parametrize("family", ["qwen2_vl", "bakllava", "gemma4", "qwen3_5"])
def test_logprobs_without_shared_prefix_match_reference(family):
    assert_matches_reference(
        load(get_tiny_model_path(family), device="cpu"), create_conversations()[1:6]
    )


@pytest.mark.parametrize(
    ("family", "attention"), [("smolvlm", "eager"), *((one, "sdpa") for one in CURRENT_FAMILIES)]
)
def test_training_mode_with_checkpointing_matches_reference(family, attention):
    vlm = add_lora(load(get_tiny_model_path(family), device="cpu", attn_implementation=attention))
    vlm.model.activation_checkpointing_enable()
    vlm.model.train()
    assert_matches_reference(vlm, create_conversations())


def test_sequences_of_different_lengths_are_not_padded():
    vlm = load(get_tiny_model_path("qwen2_vl"), device="cpu")
    embedded = record_outputs(vlm.base_model.get_input_embeddings())
    prompts = vlm.prompter.encode(create_conversations()[1:6])
    response_logprobs(vlm, prompts, [[50]] * len(prompts))
    assert embedded[0].shape[:2] == (1, sum(len(prompt.ids) for prompt in prompts))


def test_chunked_log_softmax_matches_reference(monkeypatch):
    monkeypatch.setattr("adapters.likelihood.MAX_FLOAT32_LOGITS", 1000)
    vlm = add_lora(load(get_tiny_model_path("llava"), device="cpu"))
    assert_matches_reference(vlm, create_conversations())


def test_temperature_divides_logits():
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    conversation = create_conversations()[0]
    logprobs, _ = response_logprobs(
        vlm, vlm.prompter.encode([conversation]), [[50]], temperature=0.5
    )
    logits = vlm.model(**encode_reference_inputs(vlm, conversation)).logits[0, -1]
    torch.testing.assert_close(logprobs[0, 0], (logits * 2).log_softmax(-1)[50])


def record_outputs(module):
    outputs = []
    module.register_forward_hook(lambda _, __, output: outputs.append(output))
    return outputs


@pytest.mark.parametrize("family", [*FAMILIES, *CURRENT_FAMILIES])
def test_shared_prefix_and_image_are_computed_once(family):
    vlm = add_lora(load(get_tiny_model_path(family), device="cpu"))
    vlm.model.activation_checkpointing_enable()
    vlm.model.train()
    encoder = record_outputs(next(vlm.base_model.base_model.children()))
    embedded = record_outputs(vlm.base_model.get_input_embeddings())
    logits = record_outputs(vlm.base_model.get_output_embeddings())
    [prompt, paired] = vlm.prompter.encode(create_conversations()[:2])

    response_logprobs(vlm, [prompt, prompt], [[50, 51, 52], [60, 61]])
    assert embedded[0].shape[:2] == (1, len(prompt.ids) + 3)
    assert logits[0].shape[:2] == (1, 5)

    generate(vlm, [paired], Decoding(2))
    assert len(encoder) == 1
    assert not encoder[0].last_hidden_state.requires_grad


def test_trainable_vision_encoder_bypasses_cache():
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    with torch.no_grad():
        compute_actual_and_reference(vlm, create_conversations()[:1])
        vlm.base_model.model.multi_modal_projector.linear_2.weight.mul_(5)
        torch.testing.assert_close(
            *compute_actual_and_reference(vlm, create_conversations()[:1]), atol=1e-4, rtol=1e-4
        )


def test_ddp_and_fsdp_match_one_process():
    families = ("instructblip", "qwen2_vl", "smolvlm", "qwen3_5", "instructblip_t5", "unregistered")
    models = [str(get_tiny_model_path(family)) for family in families]
    command = [sys.executable, "-m", "tests.adapters.two_ranks", *models]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("equal") == 2 * 3 * len(models)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_bfloat16_error_is_comparable_to_reference(family):
    _, exact = compute_actual_and_reference(
        load(get_tiny_model_path(family), dtype="float32"), create_conversations()
    )
    vlm = load(get_tiny_model_path(family))
    vlm.freeze_vision()
    actual, reference = compute_actual_and_reference(vlm, create_conversations())
    assert vlm.base_model.dtype == torch.bfloat16
    assert (actual - exact).abs().mean() < 2 * (reference - exact).abs().mean()
    assert all(gradient.isfinite().all() for gradient in compute_gradients(vlm, actual).values())
