"""Generate responses to any number of conversations in bounded memory.

Threads load and preprocess images ahead of the model, the vision encoder replaces pixel values
with features, and prompts join the running batch as it has room.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain, zip_longest
from typing import Any, Literal

import torch

from adapters.generation import Decoding, stream_responses, uses_prefix_sharing
from adapters.inference_options import InferenceOptions
from adapters.inputs import Prompt, get_distorted_prompts
from adapters.model import VisionLanguageModel
from adapters.prompts import Conversation
from adapters.requests import decode_until_stop_string, parse_decoding, parse_stop_strings
from adapters.sampling import ResponseState
from adapters.self_check import REJECTION, compute_premise_probabilities, create_check_conversation

ConversationLoader = Callable[[], Conversation]

CONVERSATIONS_PER_CHUNK = 4  # even, so that the image of a pair is preprocessed once
MAX_PREFETCHED_BYTES = 2**30
CPU_CACHE_BYTES = 2**30
GPU_CACHE_MEMORY_FRACTION = 0.6


@dataclass(frozen=True)
class _Limits:
    batch_size: int
    padded_batch_size: int
    prompts_per_encoder_call: int
    threads: int
    prefetched_chunks: int


_CPU_LIMITS = _Limits(64, 4, CONVERSATIONS_PER_CHUNK, 1, 2)
_GPU_LIMITS = _Limits(512, 32, 64, min(4, os.cpu_count() or 1), 64)


@dataclass(frozen=True)
class Response:
    """A finished response.

    Attributes:
        finish_reason: "length" if a token limit ended it.
        premise_probability: The result of the self-check, if there was one.
    """

    text: str
    finish_reason: Literal["stop", "length"]
    prompt_token_count: int
    token_count: int
    premise_probability: float | None = None


def generate_responses(
    vlm: VisionLanguageModel,
    conversations: Sequence[ConversationLoader],
    generation_kwargs: Mapping[str, Any],
    max_batch_size: int | None = None,
    options: InferenceOptions | None = None,
) -> Iterator[tuple[int, Response]]:
    """Yield each conversation's index and response, under an lmms-eval task's settings."""
    decoding = parse_decoding(vlm, generation_kwargs, options)
    stop_strings = parse_stop_strings(generation_kwargs)
    accepted: dict[int, float | None] = dict.fromkeys(range(len(conversations)))
    if options and options.self_check:
        checks = _check_premises(vlm, conversations, options.self_check_prompt, max_batch_size)
        for index, (prompt, probability) in enumerate(checks):
            accepted[index] = probability
            if probability is not None and probability < options.self_check_threshold:
                del accepted[index]
                yield index, Response(REJECTION, "stop", len(prompt.ids), 0, probability)
    indices = list(accepted)
    loaders = [conversations[index] for index in indices]
    for state in generate_in_batches(vlm, loaders, decoding, max_batch_size):
        index, token_counts = indices[state.index], (len(state.prompt.ids), len(state.ids))
        text = decode_until_stop_string(vlm, state.ids, stop_strings)
        finish_reason: Literal["stop", "length"] = "length" if state.is_truncated else "stop"
        yield index, Response(text, finish_reason, *token_counts, accepted[index])


def generate_in_batches(
    vlm: VisionLanguageModel,
    conversations: Sequence[ConversationLoader],
    decoding: Decoding,
    max_batch_size: int | None = None,
) -> Iterator[ResponseState]:
    """Yield the response to each conversation, in the order in which they finish."""
    limits = _get_limits(vlm)
    responses: Iterable[ResponseState] = (
        ResponseState(index, prompt, vlm.prompter, decoding)
        for index, prompt in enumerate(_prefetch_prompts(vlm, conversations, limits))
    )
    batch_size, max_cached_tokens = limits.padded_batch_size, sys.maxsize
    if uses_prefix_sharing(vlm, decoding):
        cache_count = 2 if decoding.contrast else 1
        batch_size = limits.batch_size
        max_cached_tokens = _compute_max_cached_tokens(vlm) // cache_count
        groups = batched(responses, limits.prompts_per_encoder_call)
        responses = chain.from_iterable(_attach_features(vlm, group) for group in groups)
    return stream_responses(
        vlm, responses, decoding, max_batch_size or batch_size, max_cached_tokens=max_cached_tokens
    )


def _get_limits(vlm: VisionLanguageModel) -> _Limits:
    return _CPU_LIMITS if vlm.device.type == "cpu" else _GPU_LIMITS


def _check_premises(
    vlm: VisionLanguageModel,
    conversations: Sequence[ConversationLoader],
    template: str,
    max_batch_size: int | None,
) -> Iterator[tuple[Prompt, float | None]]:
    """Yield each conversation's self-check prompt, and the probability that its premise holds."""

    def load_check(load_conversation: ConversationLoader) -> Conversation:
        return create_check_conversation(load_conversation(), template)

    loaders = [partial(load_check, loader) for loader in conversations]
    batch_size = min(max_batch_size or sys.maxsize, CONVERSATIONS_PER_CHUNK)
    for prompts in batched(_prefetch_prompts(vlm, loaders, _get_limits(vlm)), batch_size):
        yield from zip(prompts, compute_premise_probabilities(vlm, prompts), strict=True)


def _attach_features(
    vlm: VisionLanguageModel, responses: Sequence[ResponseState]
) -> Sequence[ResponseState]:
    """Replace the pixel values of each response's prompt, and of its distorted copy."""
    prompts = vlm.vision_encoder.attach_features([response.prompt for response in responses])
    distorted_prompts = vlm.vision_encoder.attach_features(get_distorted_prompts(prompts))
    for response, prompt, distorted in zip_longest(responses, prompts, distorted_prompts):
        response.prompt = replace(prompt, distorted=distorted)
    return responses


def _prefetch_prompts(
    vlm: VisionLanguageModel, conversations: Sequence[ConversationLoader], limits: _Limits
) -> Iterator[Prompt]:
    """Yield the prompts in order, encoded by threads that run ahead of the consumer."""

    def encode_chunk(loaders: Sequence[ConversationLoader]) -> list[Prompt]:
        return vlm.prompter.encode(load_conversation() for load_conversation in loaders)

    pending: deque[Future[list[Prompt]]] = deque()
    depth, largest_chunk_bytes = limits.threads, 1
    pool = ThreadPoolExecutor(limits.threads)
    try:
        for loaders in batched(conversations, CONVERSATIONS_PER_CHUNK):
            pending.append(pool.submit(encode_chunk, loaders))
            while len(pending) > depth:
                prompts = pending.popleft().result()
                tensors = {values for one in prompts for values in one.image_inputs.values()}
                largest_chunk_bytes = max(largest_chunk_bytes, sum(one.nbytes for one in tensors))
                affordable_chunks = max(1, MAX_PREFETCHED_BYTES // largest_chunk_bytes)
                depth = min(limits.prefetched_chunks, affordable_chunks)
                yield from prompts
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _compute_max_cached_tokens(vlm: VisionLanguageModel) -> int:
    """Return the number of tokens whose keys, values and image features fit in memory."""
    config, device = vlm.text_config, vlm.device
    values_per_token = 4 * config.hidden_size  # image features: up to four levels, in Qwen3-VL
    for layer in config.per_layer_config:
        head_count = layer.num_attention_heads
        head_size = getattr(layer, "head_dim", None) or layer.hidden_size // head_count
        values_per_token += 2 * getattr(layer, "num_key_value_heads", head_count) * head_size
    available_bytes = CPU_CACHE_BYTES
    if device.type == "cuda":
        unused_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free_bytes = torch.cuda.mem_get_info(device)[0] + unused_bytes
        available_bytes = int(GPU_CACHE_MEMORY_FRACTION * free_bytes)
    return int(available_bytes // (values_per_token * vlm.base_model.dtype.itemsize))
