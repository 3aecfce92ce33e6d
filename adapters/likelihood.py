"""Compute the log-probability of each token of a response, given its prompt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from adapters.inputs import Prompt, copy_to_device, create_length_mask, create_padded_batch, pad_ids
from adapters.model import VisionLanguageModel
from adapters.prefix_sharing.packing import PackedBatch

Responses = Sequence[Sequence[int]]

MAX_FLOAT32_LOGITS = 2**26


def response_logprobs(
    vlm: VisionLanguageModel,
    prompts: Sequence[Prompt],
    responses: Responses,
    *,
    model: Any = None,
    temperature: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Compute the log-probabilities of the tokens of `responses`, in one forward call.

    Args:
        vlm: The loaded model.
        prompts: One prompt for each response.
        responses: The token ids of each response.
        model: `vlm.model` inside its DDP, FSDP or DeepSpeed wrapper, if it has one.
        temperature: The divisor of the logits.

    Returns:
        Float32 log-probabilities [responses, tokens], padded with 0, and the mask of real tokens.
    """
    compute = _compute_packed_logprobs if vlm.shares_prefixes else _compute_padded_logprobs
    mask_NT = create_length_mask(responses)
    fillers = vlm.create_filler_prompts(prompts)
    prompts, responses = [*prompts, *fillers], [*responses, *([vlm.pad_id] for _ in fillers)]
    tokens_K = copy_to_device(np.concatenate(responses).astype(np.int64), vlm.device)
    model = vlm.model if model is None else model
    logprobs_K = compute(vlm, prompts, responses, model, tokens_K, temperature)
    logprobs_K = logprobs_K[: len(logprobs_K) - len(fillers)]
    cells_K = copy_to_device(mask_NT.flatten().nonzero()[:, 0], logprobs_K.device)
    logprobs_NT = logprobs_K.new_zeros(mask_NT.numel()).scatter(0, cells_K, logprobs_K)
    return logprobs_NT.view(mask_NT.shape), copy_to_device(mask_NT, logprobs_K.device)


def select_token_logprobs(logits_KV: Tensor, tokens_K: Tensor, temperature: float) -> Tensor:
    """Return the float32 log-probability of each token under its row of `logits_KV`.

    At most `MAX_FLOAT32_LOGITS` values exist in float32 at a time, in the backward pass too.
    """

    def compute_chunk(logits_CV: Tensor, tokens_C: Tensor) -> Tensor:
        if temperature != 1:
            logits_CV = logits_CV.float() / temperature
        return logits_CV.log_softmax(-1, torch.float32).gather(1, tokens_C[:, None])[:, 0]

    tokens_K = tokens_K.to(logits_KV.device)
    chunk_size = max(1, MAX_FLOAT32_LOGITS // logits_KV.shape[1])
    if len(tokens_K) <= chunk_size:
        return compute_chunk(logits_KV, tokens_K)
    chunks = zip(torch.split(logits_KV, chunk_size), torch.split(tokens_K, chunk_size), strict=True)
    return torch.cat([checkpoint(compute_chunk, *chunk, use_reentrant=False) for chunk in chunks])


def _compute_packed_logprobs(
    vlm: VisionLanguageModel,
    prompts: Sequence[Prompt],
    responses: Responses,
    model: Any,
    tokens_K: Tensor,
    temperature: float,
) -> Tensor:
    batch = PackedBatch(vlm, prompts, [response[:-1] for response in responses])
    predicting_tokens = [
        indices[len(indices) - len(response) :]
        for indices, response in zip(batch.token_indices, responses, strict=True)
    ]
    token_indices = np.concatenate(predicting_tokens)
    if getattr(vlm.text_config, "final_logit_softcapping", None):  # applied after the head
        logits_KV = batch.compute_logits(model, token_indices)
        return select_token_logprobs(logits_KV, tokens_K, temperature)

    # This runs inside the forward call, because accelerate converts its outputs to float32.
    def reduce_logits(_head: object, _inputs: object, logits_1KV: Tensor) -> Tensor:
        return select_token_logprobs(logits_1KV.squeeze(0), tokens_K, temperature)[None, :, None]

    with vlm.base_model.get_output_embeddings().register_forward_hook(reduce_logits):
        return batch.compute_logits(model, token_indices).squeeze(1)


def _compute_padded_logprobs(
    vlm: VisionLanguageModel,
    prompts: Sequence[Prompt],
    responses: Responses,
    model: Any,
    tokens_K: Tensor,
    temperature: float,
) -> Tensor:
    options: dict[str, Any] = {"use_cache": False}
    if vlm.text_config.is_encoder_decoder:
        inputs = create_padded_batch(prompts, [()] * len(prompts), vlm.pad_id, "right", vlm.device)
        inputs["labels"] = pad_ids(responses, -100).to(vlm.device)
        starts, width = [0] * len(prompts), inputs["labels"].shape[1]
    else:
        inputs = create_padded_batch(prompts, responses, vlm.pad_id, "right", vlm.device)
        starts, width = [len(prompt.ids) - 1 for prompt in prompts], inputs["input_ids"].shape[1]
        options["logits_to_keep"] = width - min(starts)
    with vlm.vision_encoder.disable_gradients_if_frozen():
        logits_NLV = model(**inputs, **options).logits
    skipped_columns = width - logits_NLV.shape[1]  # 0 for a model without `logits_to_keep`
    logits_KV = torch.cat(
        [
            logits_LV.narrow(0, start - skipped_columns, len(response))
            for logits_LV, start, response in zip(logits_NLV, starts, responses, strict=True)
        ]
    )
    return select_token_logprobs(logits_KV, tokens_K, temperature)
