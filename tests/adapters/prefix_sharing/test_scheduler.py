import random

import pytest
import torch

from adapters.generation import Decoding, generate, stream_responses
from adapters.loading import load
from adapters.prompts import ask
from adapters.sampling import ResponseState
from tests.adapters.reference import create_conversations
from tests.support.tiny_models import create_image, get_tiny_model_path

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def load_without_end_token(device="cpu"):
    vlm = load(get_tiny_model_path("qwen2_vl"), device=device, dtype="float32")
    vlm.prompter.stop_ids = frozenset()
    vlm.cuda_graphs = True
    vlm.freeze_vision()
    return vlm


def create_states(vlm, prompts, decoding):
    return [ResponseState(n, one, vlm.prompter, decoding, n) for n, one in enumerate(prompts)]


def record_input_shapes(vlm):
    shapes = []
    embeddings = vlm.base_model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape)))
    return shapes


def test_short_responses_finish_while_long_response_runs():
    vlm = load_without_end_token()
    prompts = vlm.prompter.encode([ask(create_image(n), "what?") for n in range(8)])
    decoding = Decoding(30, stop=lambda prompt, ids: prompt is not prompts[0] and len(ids) == 3)
    finished = stream_responses(vlm, create_states(vlm, prompts, decoding), decoding, 2)
    assert [response.index for response in finished] == [*range(1, 8), 0]


def test_pair_is_admitted_together():
    vlm = load_without_end_token()
    prompts = vlm.prompter.encode([ask(create_image(n // 2), f"{n}?") for n in range(6)])
    shapes = record_input_shapes(vlm)
    list(stream_responses(vlm, create_states(vlm, prompts, Decoding(1)), Decoding(1), 3))
    assert len(shapes) == 3
    assert all(len(prompts[0].ids) < length < 2 * len(prompts[0].ids) for _, length in shapes)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(4))
def test_responses_are_independent_of_batch_and_cache_limits(seed, device, monkeypatch):
    monkeypatch.setattr("adapters.prefix_sharing.scheduler.MAX_RESERVED_TOKENS", 4)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    rng, vlm = random.Random(seed), load_without_end_token(device)
    prompts = vlm.prompter.encode(create_conversations() * 2)
    lengths = {prompt: rng.choice([1, 2, 7, 20, 60]) for prompt in prompts}
    decoding = Decoding(
        60, seed % 2, repetition_penalty=1.3, stop=lambda one, ids: len(ids) == lengths[one]
    )
    expected = [generate(vlm, [one], decoding, seeds=[n])[0] for n, one in enumerate(prompts)]
    states = create_states(vlm, prompts, decoding)
    finished = stream_responses(
        vlm, states, decoding, rng.randint(3, 9), max_cached_tokens=rng.randint(150, 400)
    )
    assert sorted(response.index for response in finished) == list(range(len(prompts)))
    assert [response.ids for response in states] == expected


def test_growing_responses_are_preempted_to_stay_within_cache_limit(monkeypatch):
    monkeypatch.setattr("adapters.prefix_sharing.scheduler.MAX_RESERVED_TOKENS", 4)
    vlm, decoding = load_without_end_token(), Decoding(80)
    prompts = vlm.prompter.encode([ask(create_image(n), "what?") for n in range(4)])
    expected = generate(vlm, prompts, decoding)
    states, shapes = create_states(vlm, prompts, decoding), record_input_shapes(vlm)
    limit = 4 * (len(prompts[0].ids) + 5)
    list(stream_responses(vlm, states, decoding, 4, max_cached_tokens=limit))
    assert [response.ids for response in states] == expected
    row_counts = [rows for rows, length in shapes if length == 1]
    assert (row_counts[0], row_counts[-1]) == (4, 1)
