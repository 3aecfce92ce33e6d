"""Continuous batching: new prompts join the batch as responses finish."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import RepetitionPenaltyLogitsProcessor

from adapters.inputs import copy_to_device
from adapters.model import VisionLanguageModel
from adapters.prefix_sharing.contrastive_decoder import ContrastiveDecoder
from adapters.prefix_sharing.kv_cache import IncrementalDecoder
from adapters.sampling import Decoding, ResponseState

# A GPU runs this many steps before the host reads their tokens. Tokens past an end are discarded.
GPU_STEPS_PER_SYNCHRONIZATION = 4
# The cache has room for at most this many more tokens per row. Longer responses reallocate it.
MAX_RESERVED_TOKENS = 256
# Prompts are admitted once this fraction of the rows is free, so that a prefill is not too small.
MIN_FREE_ROW_FRACTION = 1 / 8


class BatchScheduler:
    """Generates a stream of responses within limits on the rows and tokens of the cache.

    A response that no longer fits is preempted: it leaves the cache, and is prefilled again later.
    With a sharded model, every rank makes the same forward calls, so the limits must admit all
    responses at once.
    """

    def __init__(
        self,
        vlm: VisionLanguageModel,
        model: Any,
        responses: Iterable[ResponseState],
        decoding: Decoding,
        max_rows: int,
        max_cached_tokens: int = sys.maxsize,
    ) -> None:
        self._vlm, self._model, self._decoding = vlm, model, decoding
        self._max_rows, self._max_cached_tokens = max_rows, max_cached_tokens
        self._source = iter(responses)
        self._waiting: deque[ResponseState] = deque()
        self._running: list[ResponseState] = []
        self._decoder = self._create_decoder()
        self._is_sharded = vlm.is_sharded
        is_asynchronous = vlm.device.type != "cpu" and not self._is_sharded
        self._max_steps = GPU_STEPS_PER_SYNCHRONIZATION if is_asynchronous else 1
        self._reserved_tokens = min(decoding.max_new_tokens, MAX_RESERVED_TOKENS) + self._max_steps
        self._placeholder_ids = copy_to_device(vlm.placeholder_ids, vlm.device)

    def generate_responses(self) -> Iterator[ResponseState]:
        """Yield each response when it has finished.

        If the device runs out of memory, the batch is halved. A single row raises the error.
        """
        while (admitted := self._take_admissible()) or self._running:
            batch = [
                response for response in (*self._running, *admitted) if not response.is_finished
            ]
            try:
                self._reserve_cache(admitted)
                self._run_steps()
            except torch.OutOfMemoryError:
                if len(batch) == 1 or self._is_sharded:
                    raise
                is_out_of_memory = True
            else:
                is_out_of_memory = False
            if is_out_of_memory:  # outside the handler, whose traceback holds the tensors
                self._restart_with_fewer_rows(batch)
            yield from (response for response in batch if response.is_finished)

    def _create_decoder(self) -> IncrementalDecoder:
        decoder_class = ContrastiveDecoder if self._decoding.contrast else IncrementalDecoder
        return decoder_class(self._vlm, self._model)

    def _count_allowed_rows(self, longest_sequence: int) -> int:
        column_count = longest_sequence + self._reserved_tokens
        return max(1, min(self._max_rows, self._max_cached_tokens // column_count))

    def _peek_waiting(self) -> ResponseState | None:
        if not self._waiting and (response := next(self._source, None)):
            self._waiting.append(response)
        return self._waiting[0] if self._waiting else None

    def _take_admissible(self) -> list[ResponseState]:
        """Dequeue the responses that fit beside the running ones, longest prompt first."""
        longest = max(self._decoder.lengths, default=0)
        if len(self._running) > self._count_allowed_rows(longest) * (1 - MIN_FREE_ROW_FRACTION):
            return []
        by_image: dict[str | int, list[ResponseState]] = {}
        row_count = len(self._running)
        while response := self._peek_waiting():
            longest = max(longest, response.sequence_length)
            key = response.prompt.image_key or response.index
            if row_count >= self._count_allowed_rows(longest):
                # Questions about one image share a prefix only if they are admitted together.
                if key in by_image and len(by_image[key]) < row_count:
                    self._waiting.extendleft(reversed(by_image.pop(key)))
                break
            by_image.setdefault(key, []).append(self._waiting.popleft())
            row_count += 1
        groups = sorted(by_image.values(), key=lambda group: -group[0].sequence_length)
        return [response for group in groups for response in group]

    def _reserve_cache(self, admitted: list[ResponseState]) -> None:
        """Make room for the next steps, preempting rows if necessary, and prefill `admitted`."""
        decoder = self._decoder
        longest = max([*decoder.lengths, *(response.sequence_length for response in admitted)])
        row_count = len(self._running) + len(admitted)
        if not decoder.has_capacity(row_count, longest + self._max_steps):
            allowed_rows = self._count_allowed_rows(longest)
            if row_count > allowed_rows:  # only if nothing was admitted
                self._waiting.extendleft(reversed(self._running[allowed_rows:]))
                self._select_rows([row < allowed_rows for row in range(row_count)])
            decoder.resize(
                allowed_rows if self._waiting else row_count, longest + self._reserved_tokens
            )
        if admitted:
            decoder.add_sequences([one.prompt for one in admitted], [one.ids for one in admitted])
            self._running += admitted

    def _run_steps(self) -> None:
        """Generate a few tokens for each row with one synchronization, and drop finished rows."""
        step_count = min(self._max_steps, max(1, *(one.remaining_tokens for one in self._running)))
        random_numbers: Iterable[Tensor | None] = [None] * step_count
        if self._decoding.temperature > 0:
            drawn = [response.draw_random_numbers(step_count) for response in self._running]
            random_numbers = copy_to_device(drawn, self._decoder.logits_NV.device).T
        tokens: list[Tensor] = []
        for random_numbers_N in random_numbers:
            if tokens:
                self._decoder.append_tokens(tokens[-1].clamp(min=0))
            tokens.append(self._decoding.sample_next_token(self._get_scores(), random_numbers_N))
        for response, new_ids in zip(self._running, torch.stack(tokens, 1).tolist(), strict=True):
            response.append_tokens(new_ids)

        is_kept = [not response.is_finished for response in self._running]
        if self._vlm.is_true_on_any_rank(any(is_kept)) and not any(is_kept):
            is_kept[0] = True  # the other ranks need this one in their forward calls
        if order := self._select_rows(is_kept):
            last_tokens_N = tokens[-1][copy_to_device(order, tokens[-1].device)]
            self._decoder.append_tokens(last_tokens_N.clamp(min=0))

    def _get_scores(self) -> Tensor:
        logits_NV = self._decoder.logits_NV
        placeholder_ids = self._placeholder_ids.to(logits_NV.device)
        scores_NV = logits_NV.float().index_fill_(1, placeholder_ids, -torch.inf)
        if contrast := self._decoding.contrast:
            assert isinstance(self._decoder, ContrastiveDecoder)
            scores_NV = contrast.contrast_logits(
                scores_NV, self._decoder.distorted.logits_NV.float()
            )
        if self._decoding.repetition_penalty != 1:
            penalize = RepetitionPenaltyLogitsProcessor(float(self._decoding.repetition_penalty))
            scores_NV = penalize(self._decoder.ids_NL.to(scores_NV.device), scores_NV)
        return scores_NV

    def _select_rows(self, is_kept: list[bool]) -> list[int]:
        order = self._decoder.select_rows(is_kept)
        self._running = [self._running[row] for row in order]
        return order

    def _restart_with_fewer_rows(self, batch: list[ResponseState]) -> None:
        unfinished = [one for one in batch if not one.is_finished and one not in self._waiting]
        self._waiting.extendleft(reversed(unfinished))
        self._running, self._max_rows = [], len(batch) // 2
        self._decoder = self._create_decoder()
        torch.cuda.empty_cache()
