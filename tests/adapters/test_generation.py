import math
from collections import Counter

import pytest
import torch

from adapters.errors import ModelError
from adapters.generation import Decoding, generate
from adapters.loading import load
from adapters.prompts import ask
from tests.adapters.reference import (
    add_lora,
    create_conversations,
    encode_reference_inputs,
    generate_reference,
)
from tests.support.tiny_models import (
    BUILDERS,
    CURRENT_FAMILIES,
    FAMILIES,
    create_image,
    get_tiny_model_path,
)


def add_stop_tokens(vlm):
    """Make one token in twelve an end token, since random weights rarely end a response."""
    vlm.prompter.stop_ids |= set(range(20, 340, 12))
    return vlm


@pytest.mark.parametrize("family", BUILDERS)
def test_generate_matches_unbatched_transformers(family):
    vlm = add_stop_tokens(load(get_tiny_model_path(family), device="cpu"))
    expected = [generate_reference(vlm, one, 20) for one in create_conversations()]
    assert generate(vlm, vlm.prompter.encode(create_conversations()), Decoding(20)) == expected
    assert len({tuple(response) for response in expected}) > 3


@pytest.mark.parametrize("family", ["bakllava", "gemma3", "qwen2_vl", "qwen3_5"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_generate_matches_transformers_beyond_reserved_cache_and_window(
    family, attention, monkeypatch
):
    monkeypatch.setattr("adapters.prefix_sharing.scheduler.MAX_RESERVED_TOKENS", 4)
    vlm = load(get_tiny_model_path(family), device="cpu", attn_implementation=attention)
    expected = [generate_reference(vlm, one, 50) for one in create_conversations()[:3]]
    assert generate(vlm, vlm.prompter.encode(create_conversations()[:3]), Decoding(50)) == expected
    assert max(map(len, expected)) == 50


def test_generate_matches_transformers_with_chunked_prefill():
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    conversations = [ask(create_image(seed // 2), "x" * (100 + 9 * seed)) for seed in range(20)]
    expected = [generate_reference(vlm, one, 3) for one in conversations]
    assert generate(vlm, vlm.prompter.encode(conversations), Decoding(3)) == expected


@pytest.mark.parametrize(
    ("decoding", "settings"),
    [
        (Decoding(12, repetition_penalty=1.8), {"repetition_penalty": 1.8}),
        (Decoding(12, extra={"num_beams": 2}), {"num_beams": 2}),
    ],
)
@pytest.mark.parametrize("family", ["instructblip", "qwen2_vl"])
def test_generation_settings_match_transformers(family, decoding, settings):
    vlm = add_lora(load(get_tiny_model_path(family), device="cpu"))
    vlm.model.eval()
    conversations = create_conversations()[:3]
    expected = [generate_reference(vlm, one, 12, **settings) for one in conversations]
    assert generate(vlm, vlm.prompter.encode(conversations), decoding) == expected
    assert expected != [generate_reference(vlm, one, 12) for one in conversations]


@pytest.mark.parametrize("family", ["llava", "unregistered"])
def test_stop_condition_ends_each_response_independently(family):
    vlm = load(get_tiny_model_path(family), device="cpu")
    prompts = vlm.prompter.encode(create_conversations()[:3])
    lengths = dict(zip(prompts, [2, 5, 1], strict=True))
    complete = generate(vlm, prompts, Decoding(8))
    stopped = generate(
        vlm, prompts, Decoding(8, stop=lambda prompt, ids: len(ids) == lengths[prompt])
    )
    assert stopped == [complete[0][:2], complete[1][:5], complete[2][:1]]


def test_samples_follow_tempered_distribution():
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    conversation = create_conversations()[0]
    expected = (
        vlm.model(**encode_reference_inputs(vlm, conversation)).logits[0, -1] / 0.3
    ).softmax(-1)
    torch.manual_seed(0)
    samples = generate(vlm, vlm.prompter.encode([conversation]) * 600, Decoding(1, temperature=0.3))
    counts = Counter(token for (token,) in samples)
    for token in expected.topk(3).indices.tolist():
        probability = expected[token].item()
        assert counts[token] == pytest.approx(
            600 * probability, abs=4 * math.sqrt(600 * probability)
        )


@pytest.mark.parametrize("family", ["smolvlm", "unregistered"])
def test_seeded_sample_is_independent_of_batch(family):
    vlm, decoding = (
        add_stop_tokens(load(get_tiny_model_path(family), device="cpu")),
        Decoding(12, 1.0),
    )
    prompts = vlm.prompter.encode(create_conversations()[:2]) * 3
    batched = generate(vlm, prompts, decoding, seeds=range(6))
    assert batched == [generate(vlm, [prompts[n]], decoding, seeds=[n])[0] for n in range(6)]
    assert len({tuple(response) for response in batched}) == 6


@pytest.mark.parametrize("settings", [{"top_k": 1}, {"top_p": 1e-6}])
def test_sampling_from_one_token_equals_greedy(settings):
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    prompts = vlm.prompter.encode(create_conversations()[:2])
    greedy = generate(vlm, prompts, Decoding(6))
    assert generate(vlm, prompts, Decoding(6, temperature=1.0, **settings)) == greedy
    assert generate(vlm, prompts, Decoding(6, temperature=1.0)) != greedy


@pytest.mark.parametrize("family", [*FAMILIES, "unregistered"])
def test_generate_never_samples_image_token(family):
    vlm = load(get_tiny_model_path(family), device="cpu")
    image_id = vlm.base_model.config.image_token_id
    vlm.base_model.get_output_embeddings().register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.tensor(image_id), 100.0)
    )
    [response] = generate(vlm, vlm.prompter.encode(create_conversations()[:1]), Decoding(4, 1.0))
    assert image_id not in response


def test_generate_uses_eval_mode_and_restores_training_mode():
    vlm = add_lora(load(get_tiny_model_path("instructblip"), device="cpu"))
    prompts = vlm.prompter.encode(create_conversations()[:2])
    vlm.model.eval()
    expected = [generate_reference(vlm, one, 6) for one in create_conversations()[:2]]
    vlm.model.activation_checkpointing_enable()
    vlm.model.train()
    assert generate(vlm, prompts, Decoding(6)) == expected
    assert all(module.training for module in vlm.model.modules())


def test_generate_rejects_nan_logits():
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    vlm.base_model.lm_head.weight.data[9] = torch.nan
    with pytest.raises(ModelError, match="NaN"):
        generate(vlm, vlm.prompter.encode(create_conversations()[:1]), Decoding(2))


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:Generating without CUDA graphs")
@pytest.mark.parametrize("family", [*FAMILIES, "bakllava", "qwen2_5_vl", *CURRENT_FAMILIES])
def test_cuda_graphs_match_transformers(family):
    vlm = add_lora(load(get_tiny_model_path(family), dtype="float32"))
    vlm.cuda_graphs = True
    vlm.model.eval()
    vlm.prompter.stop_ids |= set(range(20, 340, 40))
    with torch.backends.cudnn.flags(allow_tf32=False):
        expected = [generate_reference(vlm, one, 100) for one in create_conversations()]
        assert (
            generate(vlm, vlm.prompter.encode(create_conversations()) * 3, Decoding(100))
            == expected * 3
        )
