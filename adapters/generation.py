"""Generate responses to encoded prompts."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import batched
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.distributed.fsdp import FSDPModule, register_fsdp_forward_method
from torch.nn.attention import SDPBackend, sdpa_kernel

from adapters.errors import ModelError
from adapters.eval_mode import use_eval_mode
from adapters.inputs import Prompt, create_padded_batch, get_distorted_prompts
from adapters.model import VisionLanguageModel
from adapters.prefix_sharing.scheduler import BatchScheduler
from adapters.sampling import Decoding, ResponseState, validate_token

__all__ = ["ATTENTION_KERNELS", "Decoding", "generate", "stream_responses", "uses_prefix_sharing"]

# Excludes cuDNN's attention, which plans each new shape for longer than a decoding step takes.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def uses_prefix_sharing(vlm: VisionLanguageModel, decoding: Decoding) -> bool:
    """Return whether generation shares prefixes. Otherwise it calls transformers' `generate`."""
    return vlm.shares_prefixes and not decoding.extra


def generate(
    vlm: VisionLanguageModel,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    *,
    model: Any = None,
    seeds: Sequence[int] | None = None,
) -> list[list[int]]:
    """Generate one response for each prompt, in one batch.

    Args:
        vlm: The loaded model.
        prompts: The results of `vlm.prompter.encode`.
        decoding: The generation settings.
        model: Under FSDP or ZeRO-3, the wrapped model. All ranks must then call this together.
        seeds: One seed per prompt, with which a sample does not depend on the rest of the batch.

    Returns:
        Each response's token ids, with the end token unless the response was truncated. Image
        tokens are never generated.
    """
    if not prompts:
        return []
    responses = [
        ResponseState(index, prompt, vlm.prompter, decoding, seeds[index] if seeds else None)
        for index, prompt in enumerate(prompts)
    ]
    batch = responses + [
        ResponseState(len(prompts), filler, vlm.prompter, decoding, 0)
        for filler in vlm.create_filler_prompts(prompts)
    ]
    # DDP's forward call waits for the other ranks, which may have finished.
    list(
        stream_responses(vlm, batch, decoding, len(batch), model=model if vlm.is_sharded else None)
    )
    return [response.ids for response in responses]


@torch.no_grad()
def stream_responses(
    vlm: VisionLanguageModel,
    responses: Iterable[ResponseState],
    decoding: Decoding,
    max_batch_size: int,
    *,
    max_cached_tokens: int = sys.maxsize,
    model: Any = None,
) -> Iterator[ResponseState]:
    """Consume `responses` as the batch has room for them, and yield each when it has finished."""
    with use_eval_mode(vlm.model), sdpa_kernel(ATTENTION_KERNELS):
        try:
            if uses_prefix_sharing(vlm, decoding):
                model = vlm.model if model is None else model
                yield from BatchScheduler(
                    vlm, model, responses, decoding, max_batch_size, max_cached_tokens
                ).generate_responses()
            else:
                for batch in batched(responses, max_batch_size):
                    _generate_or_split(vlm, batch, decoding)
                    yield from batch
        except torch.OutOfMemoryError as error:
            raise ModelError(
                f"A prompt and its response do not fit in the memory of {vlm.device}. Use smaller "
                "images (max_pixels), load_in_4bit=True or device_map=auto."
            ) from error


def _generate_or_split(
    vlm: VisionLanguageModel, batch: Sequence[ResponseState], decoding: Decoding
) -> None:
    """Finish the responses of `batch`, in halves if the device runs out of memory."""
    try:
        while vlm.is_true_on_any_rank(not all(response.is_finished for response in batch)):
            # A sharded rank keeps its finished rows, so that it makes the same calls as the others.
            rows = [one for one in batch if vlm.is_sharded or not one.is_finished]
            _generate_with_transformers(vlm, rows, decoding)
        return
    except torch.OutOfMemoryError:
        if len(batch) == 1 or vlm.is_sharded:
            raise
    torch.cuda.empty_cache()  # outside the handler, whose traceback holds the tensors
    for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
        _generate_or_split(vlm, half, decoding)


def _generate_with_transformers(
    vlm: VisionLanguageModel, batch: Sequence[ResponseState], decoding: Decoding
) -> None:
    """Extend each response up to its current token limit, in a left-padded batch.

    In contrastive decoding, the second half of the rows has the distorted prompts and equal tokens.
    """
    contrast, prompts = decoding.contrast, [one.prompt for one in batch]
    prompts += get_distorted_prompts(prompts)
    rows = [*batch, *batch] if contrast else batch
    earlier_ids = [list(one.ids) for one in rows]
    inputs = create_padded_batch(prompts, earlier_ids, vlm.pad_id, "left", vlm.device)
    is_encoder_decoder = vlm.text_config.is_encoder_decoder
    start = 1 if is_encoder_decoder else inputs["input_ids"].shape[1]
    # Reasoning extends the limit. Doubling the length keeps the repeated prefills linear in it.
    token_count = max(max(one.remaining_tokens, len(one.ids)) for one in batch)
    random_numbers_NT = None
    if decoding.temperature > 0:
        drawn = [response.draw_random_numbers(token_count) for response in rows]
        random_numbers_NT = torch.tensor(drawn)

    penalty = float(decoding.repetition_penalty)

    def check_stop_condition(ids_NL: Tensor, *_: Any, **__: Any) -> Tensor:
        assert decoding.stop is not None
        beam_count = len(ids_NL) // len(rows)
        is_stopped = [
            decoding.stop(prompts[row // beam_count], earlier_ids[row // beam_count] + new_ids)
            for row, new_ids in enumerate(ids_NL[:, start:].tolist())
        ]
        return torch.tensor(is_stopped, device=ids_NL.device)

    def force_sampled_token(ids_NL: Tensor, scores_NV: Tensor) -> Tensor:
        if contrast:
            scores_NV = contrast.contrast_logits(*scores_NV.chunk(2)).repeat(2, 1)
            scores_NV = transformers.RepetitionPenaltyLogitsProcessor(penalty)(ids_NL, scores_NV)
        random_numbers_N = None
        if random_numbers_NT is not None:
            random_numbers_N = random_numbers_NT[:, ids_NL.shape[1] - start].to(scores_NV.device)
        tokens_N = decoding.sample_next_token(scores_NV, random_numbers_N)
        validate_token(int(tokens_N.min()))
        if random_numbers_N is None:  # beam search needs the other scores too
            return scores_NV
        return torch.full_like(scores_NV, -torch.inf).scatter(1, tokens_N[:, None], 0)

    with _gather_weights_for_generate(vlm):
        output_NL = vlm.model.generate(
            **inputs,
            max_new_tokens=token_count,
            do_sample=False,
            logits_processor=transformers.LogitsProcessorList([force_sampled_token]),
            repetition_penalty=1.0 if contrast else penalty,
            eos_token_id=sorted(vlm.prompter.stop_ids),
            pad_token_id=vlm.pad_id,
            suppress_tokens=vlm.placeholder_ids or None,
            stopping_criteria=transformers.StoppingCriteriaList(
                [check_stop_condition] if decoding.stop else []
            ),
            use_cache=True,
            synced_gpus=vlm.is_sharded,
            **decoding.extra,
        )
    for response, new_ids in zip(batch, output_NL[: len(batch), start:].tolist(), strict=True):
        response.append_tokens(new_ids)
        # An encoder-decoder model cannot continue, and `extra` may hold a stopping criterion.
        if not response.is_finished and (is_encoder_decoder or len(new_ids) < token_count):
            response.is_finished = response.is_truncated = True


def _gather_weights_for_generate(vlm: VisionLanguageModel) -> AbstractContextManager[Any]:
    """Make available the sharded weights that `generate` reads outside any forward call.

    It encodes images with the top-level modules' own parameters, such as InstructBLIP's queries.
    """
    uses_fsdp = isinstance(vlm.model, FSDPModule)
    if uses_fsdp and "generate" not in vars(vlm.model):
        register_fsdp_forward_method(vlm.model, "generate")
    zero3_parameters = [
        parameter
        for module in dict.fromkeys([vlm.base_model, vlm.base_model.base_model])
        for parameter in module.parameters(recurse=False)
        if hasattr(parameter, "ds_id")
    ]
    if not zero3_parameters:
        return nullcontext()
    from deepspeed.runtime.zero import GatheredParameters

    gathered: AbstractContextManager[Any] = GatheredParameters(zero3_parameters)
    return gathered
