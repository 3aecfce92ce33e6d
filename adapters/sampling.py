"""Generation settings, the choice of the next token, and the end of a response."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import TopKLogitsWarper, TopPLogitsWarper

from adapters.contrastive_decoding import VisualContrast
from adapters.errors import ModelError
from adapters.inputs import Prompt
from adapters.prompts import PromptEncoder
from faithful_core.reasoning import DEFAULT_MAX_REASONING_TOKENS

_RANDOM_BITS = 26
_INVALID_TOKEN = -1


@dataclass(frozen=True)
class Decoding:
    """Generation settings.

    Attributes:
        max_new_tokens: The token limit of the answer, which follows any reasoning block.
        temperature: The sampling temperature. 0 is greedy decoding.
        top_p: The probability mass of nucleus sampling.
        top_k: The number of most likely tokens to sample from. 0 is no limit.
        repetition_penalty: As in transformers.
        stop: Called after each token with the prompt and the response. True ends the response.
        extra: Other settings of transformers' `generate`, such as `num_beams`. They disable
            prefix sharing.
        max_reasoning_tokens: The token limit of a leading reasoning block.
        contrast: The settings of visual contrastive decoding, which precedes the other settings.
    """

    max_new_tokens: int = 128
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    stop: Callable[[Prompt, Sequence[int]], bool] | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)
    max_reasoning_tokens: int = DEFAULT_MAX_REASONING_TOKENS
    contrast: VisualContrast | None = None

    def __post_init__(self) -> None:
        for name, is_valid, expected in (
            ("max_new_tokens", self.max_new_tokens >= 1, "at least 1"),
            ("max_reasoning_tokens", self.max_reasoning_tokens >= 0, "at least 0"),
            ("temperature", self.temperature >= 0, "at least 0"),
            ("top_p", 0 < self.top_p <= 1, "in (0, 1]"),
            ("repetition_penalty", self.repetition_penalty > 0, "greater than 0"),
        ):
            if not is_valid:
                raise ModelError(f"{name} must be {expected}, got {getattr(self, name)}.")
        if self.temperature > 0 and self.extra.get("num_beams", 1) > 1:
            raise ModelError("Beam search cannot sample. Set num_beams to 1 or temperature to 0.")
        if self.contrast and self.extra:
            raise ModelError(f"vcd=True cannot be combined with {', '.join(self.extra)}.")

    def sample_next_token(self, scores_NV: Tensor, random_numbers_N: Tensor | None) -> Tensor:
        """Choose each row's next token, without waiting for the device.

        Sampling takes the token at which the cumulative probability exceeds the row's random
        number. A row with invalid scores gets a token that `validate_token` rejects.
        """
        best_score_N, tokens_N = scores_NV.max(-1)
        if random_numbers_N is not None:
            scores_NV = scores_NV / self.temperature
            if self.top_k > 0:
                scores_NV = TopKLogitsWarper(self.top_k)(None, scores_NV)
            if self.top_p < 1:
                scores_NV = TopPLogitsWarper(self.top_p)(None, scores_NV)
            # Integer sums are exact in any order, so a token of probability 0 is never chosen.
            cumulative_NV = (scores_NV.softmax(-1) * 2.0**52).long().cumsum(-1)
            threshold_N1 = (cumulative_NV[:, -1:] >> _RANDOM_BITS) * random_numbers_N[:, None]
            tokens_N = torch.searchsorted(cumulative_NV, threshold_N1, right=True)[:, 0]
        return tokens_N.where(best_score_N.isfinite(), _INVALID_TOKEN)


def validate_token(token: int) -> None:
    """Raise `ModelError` if `sample_next_token` returned `token` for invalid scores."""
    if token == _INVALID_TOKEN:
        raise ModelError("The model's logits are NaN or infinite. Try another dtype or checkpoint.")


class ResponseState:
    """The tokens that have been generated for one prompt, and whether the response has ended.

    Attributes:
        index: The index of the prompt among those that were requested.
        ids: The generated token ids.
        is_finished: Whether the response has ended.
        is_truncated: Whether a token limit ended it.
    """

    def __init__(
        self,
        index: int,
        prompt: Prompt,
        prompter: PromptEncoder,
        decoding: Decoding,
        seed: int | None = None,
    ) -> None:
        self.index = index
        self.prompt = (
            decoding.contrast.add_distorted_prompt(prompt) if decoding.contrast else prompt
        )
        self.ids: list[int] = []
        self.is_finished = self.is_truncated = False
        self._prompter, self._decoding = prompter, decoding
        self._token_limit = decoding.max_new_tokens
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self._random_numbers: list[int] = []

    @property
    def sequence_length(self) -> int:
        """The number of tokens in the prompt and the response."""
        return len(self.prompt.ids) + len(self.ids)

    @property
    def remaining_tokens(self) -> int:
        """The number of tokens before the limit, which reasoning can still extend."""
        return self._token_limit - len(self.ids)

    def draw_random_numbers(self, count: int) -> list[int]:
        """Return the random numbers of the next `count` tokens.

        They come from the response's seed, or else from torch's global generator.
        """
        while len(self._random_numbers) < len(self.ids) + count:
            shape = (self._decoding.max_new_tokens,)
            block = torch.randint(2**_RANDOM_BITS, shape, generator=self._generator)
            self._random_numbers += block.tolist()
        return self._random_numbers[len(self.ids) : len(self.ids) + count]

    def append_tokens(self, tokens: Sequence[int]) -> None:
        """Append `tokens` until the response ends, and discard the rest."""
        stop = self._decoding.stop
        for token in tokens:
            if self.is_finished:
                return
            validate_token(token)
            self.ids.append(token)
            if token in self._prompter.stop_ids or (stop and stop(self.prompt, self.ids)):
                self.is_finished = True
            elif not self.remaining_tokens:
                self._token_limit = self._compute_token_limit()
                self.is_finished = self.is_truncated = self.remaining_tokens <= 0

    def _compute_token_limit(self) -> int:
        """Return the length at which the response must next be checked for truncation."""
        answer_limit = self._decoding.max_new_tokens
        reasoning_limit = self._decoding.max_reasoning_tokens
        reasoning_length = self._prompter.count_reasoning_tokens(self.ids)
        if reasoning_length is None:  # an answer that starts now cannot reach its limit sooner
            return min(len(self.ids) + answer_limit, reasoning_limit)
        return min(reasoning_length, reasoning_limit) + answer_limit
