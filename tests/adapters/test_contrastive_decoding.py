"""Visual contrastive decoding equals the paper's formula on plain forward passes."""

import pytest
import torch

from adapters.batching import generate_in_batches
from adapters.contrastive_decoding import VisualContrast
from adapters.errors import ModelError
from adapters.generation import Decoding, generate
from adapters.inputs import Prompt
from adapters.loading import load
from tests.adapters.reference import (
    compute_reference_logits,
    create_conversations,
    encode_reference_inputs,
)
from tests.support.tiny_models import get_tiny_model_path

CONTRAST = VisualContrast(alpha=1.5, beta=0.1, noise_step=800, seed=0)


@torch.no_grad()
def generate_reference_with_contrast(vlm, conversation, token_count, penalty):
    inputs = encode_reference_inputs(vlm, conversation)
    [prompt] = vlm.prompter.encode([conversation])
    noisy_inputs = inputs | dict(CONTRAST.add_distorted_prompt(prompt).distorted.image_inputs)
    ids = []
    while len(ids) < token_count and not vlm.prompter.stop_ids.intersection(ids):
        logits, noisy_logits = (
            compute_reference_logits(vlm, one, [*ids, 0])[-1] for one in (inputs, noisy_inputs)
        )
        probabilities = logits.softmax(0)
        probabilities[vlm.placeholder_ids] = 0
        scores = 2.5 * logits - 1.5 * noisy_logits
        scores[probabilities < 0.1 * probabilities.max()] = -torch.inf
        for token in {*prompt.ids, *ids}:
            scores[token] *= penalty if scores[token] < 0 else 1 / penalty
        ids.append(int(scores.argmax()))
    return ids


@pytest.mark.parametrize(
    ("family", "shares_prefixes", "penalty"),
    [
        ("gemma4", True, 1),
        ("instructblip", True, 1),
        ("instructblip_t5", False, 1),
        ("llava_next", False, 1.5),
        ("qwen3_5", True, 1),
        ("smolvlm", True, 1.5),
    ],
)
def test_contrastive_decoding_matches_plain_forward_passes(family, shares_prefixes, penalty):
    """Three rows per batch for six prompts, so rows leave and join both caches."""
    vlm = load(get_tiny_model_path(family), device="cpu")
    vlm.shares_prefixes = shares_prefixes
    vlm.prompter.stop_ids |= set(range(20, 340, 12))
    conversations = create_conversations()[:6]
    expected = [generate_reference_with_contrast(vlm, one, 6, penalty) for one in conversations]

    decoding = Decoding(6, repetition_penalty=penalty, contrast=CONTRAST)
    loaders = [lambda one=one: one for one in conversations]
    actual = {state.index: state.ids for state in generate_in_batches(vlm, loaders, decoding, 3)}

    assert actual == dict(enumerate(expected))
    plain = Decoding(6, repetition_penalty=penalty)
    assert generate(vlm, vlm.prompter.encode(conversations), plain) != expected


def test_contrastive_sampling_is_equal_with_and_without_prefix_sharing():
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    prompts = vlm.prompter.encode(create_conversations()[:4])
    decoding = Decoding(8, temperature=1, contrast=CONTRAST)
    expected = generate(vlm, prompts, decoding, seeds=range(4))
    vlm.shares_prefixes = False
    assert generate(vlm, prompts, decoding, seeds=range(4)) == expected


@pytest.mark.parametrize(
    ("noise_step", "signal_scale"), [(0, 0.999989), (500, 0.863017), (999, 0.285042)]
)
def test_noise_follows_schedule_of_authors_code(noise_step, signal_scale):
    def distort(value, image_key="image", seed=0):
        prompt = Prompt((1,), image_key, {}, {"pixel_values": torch.full((100_000,), value)})
        contrast = VisualContrast(1, 0.1, noise_step, seed)
        return contrast.add_distorted_prompt(prompt).distorted.image_inputs["pixel_values"]

    noise = distort(0.0)
    assert (distort(1.0) - noise - signal_scale).abs().max() < 1e-5
    assert float(noise.var()) == pytest.approx(1 - signal_scale**2, rel=0.05)
    assert not noise.equal(distort(0.0, image_key="other"))
    assert not noise.equal(distort(0.0, seed=1))


@pytest.mark.parametrize(("beta", "kept_count"), [(0, 3), (0.1, 2), (1, 1)])
def test_plausibility_cut_is_relative_to_most_likely_token(beta, kept_count):
    logits_1V = torch.tensor([[0.8, 0.15, 0.05, 0]]).log()
    scores_V = VisualContrast(1, beta, 500, 0).contrast_logits(logits_1V, logits_1V)[0]
    torch.testing.assert_close(scores_V[:kept_count], logits_1V[0, :kept_count])
    assert scores_V[kept_count:].isneginf().all()


def test_contrastive_decoding_rejects_beam_search():
    with pytest.raises(ModelError, match="vcd=True cannot be combined with num_beams"):
        Decoding(extra={"num_beams": 2}, contrast=CONTRAST)
