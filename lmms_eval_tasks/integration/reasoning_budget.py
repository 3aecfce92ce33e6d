"""Give reasoning a token budget of its own on backends that have a single token limit.

Requests first use the task's limit, so a model that does not reason is run as lmms-eval runs it.
Once the model is seen to reason, truncated requests are repeated, and later ones are sent, with
the sum of the task's limit and `max_reasoning_tokens`.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lmms_eval.caching.response_cache import is_deterministic

from faithful_core.errors import UserError
from faithful_core.reasoning import (
    DEFAULT_MAX_REASONING_TOKENS,
    contains_reasoning,
    has_unclosed_reasoning,
    strip_reasoning,
)
from lmms_eval_tasks.integration.backend_clients import supports_repeated_calls
from lmms_eval_tasks.integration.outputs import BackendOutput
from lmms_eval_tasks.responses import FinishReason, GenerationFailure

GenerateWithLimit = Callable[[Sequence[Any], int], list[BackendOutput]]
"""Generates an output for each request, with a limit on its total number of tokens."""

_logger = logging.getLogger(__name__)

_PROBE_REQUEST_COUNT = 4
# A server rejects a limit that exceeds its context length or its maximum output length.
_DEFAULT_BUDGETS = (DEFAULT_MAX_REASONING_TOKENS, 2048, 512)
_TYPICAL_CHARACTERS_PER_TOKEN = 4


class ReasoningBudget:
    """Chooses the token limit of one task's requests.

    Args:
        backend: The lmms-eval backend.
        settings: The task's generation settings. `max_reasoning_tokens=0` declares that the model
            does not reason.
    """

    def __init__(self, backend: Any, settings: Mapping[str, Any]) -> None:
        requested_budget = settings.get("max_reasoning_tokens")
        if requested_budget is not None and not (
            type(requested_budget) is int and requested_budget >= 0
        ):
            raise UserError(
                "--gen_kwargs: max_reasoning_tokens must be a non-negative integer, got "
                f"{requested_budget!r}."
            )
        self._answer_limit = int(settings["max_new_tokens"])
        self._candidate_budgets = (
            _DEFAULT_BUDGETS if requested_budget is None else (requested_budget,)
        )
        self._can_retry = supports_repeated_calls(backend)
        self._is_sampled = not is_deterministic("generate_until", dict(settings))
        self._has_plain_answer = False
        self._budget: int | None = None  # None until the model is known to reason
        if (
            requested_budget == 0
            or (requested_budget and not self._can_retry)
            or _has_reasoning_prompt(backend)
        ):
            self._budget = self._candidate_budgets[0]

    @property
    def token_limit(self) -> int:
        """The limit on reasoning and answer together that the next request gets."""
        return self._answer_limit + (self._budget or 0)

    def generate_responses(
        self, generate: GenerateWithLimit, requests: Sequence[Any]
    ) -> list[BackendOutput]:
        """Return an output for each request, generated with a reasoning budget if it needs one."""
        outputs = generate(requests, self.token_limit)
        self._has_plain_answer |= any(map(is_plain_answer, outputs))
        if self._budget is None and self._can_retry:
            outputs = self._retry_if_model_reasons(generate, requests, outputs)
        else:
            outputs = [self.apply_answer_limit(output) for output in outputs]
        cause = GenerationFailure.POSSIBLE_REASONING.cause
        return [
            output.replace_response(error=cause) if self._is_possible_reasoning(output) else output
            for output in outputs
        ]

    def apply_answer_limit(self, output: BackendOutput) -> BackendOutput:
        """Truncate the answer in `output` to the task's limit, and record both limits.

        There is no tokenizer here, so the position is estimated from the reported token counts, and
        it errs toward keeping text. Without token counts the answer is kept as it is.
        """
        if not self._budget or output.response.text is None:
            return output
        settings = (
            {"max_new_tokens": self.token_limit} if output.settings is None else output.settings
        )
        if "max_new_tokens" not in settings:  # the backend ignores the limit
            return output
        limits = {
            "max_new_tokens": self._answer_limit,
            "max_reasoning_tokens": max(0, settings["max_new_tokens"] - self._answer_limit),
        }
        output = replace(output, settings=settings | limits)
        text = (output.response.text or "").rstrip()
        answer = strip_reasoning(text)
        token_count = _estimate_answer_tokens(output, text, answer)
        if token_count <= self._answer_limit or not text.endswith(answer):
            return output
        characters_per_token = max(len(answer) / token_count, _TYPICAL_CHARACTERS_PER_TOKEN)
        max_length = round(self._answer_limit * characters_per_token)
        if len(answer) <= max_length:
            return output
        truncated_answer = answer[: max_length + 1].rsplit(maxsplit=1)[0]
        return output.replace_response(
            text=text.removesuffix(answer) + truncated_answer,
            # If only these rows had a finish reason, `truncation_rate` would be 100%.
            finish_reason=output.response.finish_reason and FinishReason.LENGTH,
        )

    def _retry_if_model_reasons(
        self, generate: GenerateWithLimit, requests: Sequence[Any], outputs: list[BackendOutput]
    ) -> list[BackendOutput]:
        """Probe with a few truncated requests, and repeat all of them if the model reasons."""
        has_reasoning = any(map(_has_reasoning, outputs))
        needs_retry = self._is_truncated if has_reasoning else self._is_possible_reasoning
        indices = [index for index, output in enumerate(outputs) if needs_retry(output)]
        if not indices:
            return outputs
        probe_indices = indices[:_PROBE_REQUEST_COUNT]
        for budget in self._candidate_budgets:
            probes = generate([requests[i] for i in probe_indices], self._answer_limit + budget)
            if any(probe.response.text is not None for probe in probes):
                break
        else:
            return outputs
        if not (has_reasoning or any(map(_has_reasoning, probes))):
            self._has_plain_answer |= any(map(is_plain_answer, probes))
            return outputs
        self._budget = budget
        _logger.warning(
            "The model reasons, so it gets up to %d tokens for that, and %d for the answer. "
            "Change this with --gen_kwargs max_reasoning_tokens=N.",
            budget,
            self._answer_limit,
        )
        retried = dict(zip(probe_indices, probes, strict=True))
        # Keeping only the samples that were short enough would bias the run toward them.
        candidates = range(len(requests)) if self._is_sampled else indices
        remaining = [index for index in candidates if index not in retried]
        remaining_outputs = generate([requests[index] for index in remaining], self.token_limit)
        retried.update(zip(remaining, remaining_outputs, strict=True))
        return [
            self.apply_answer_limit(retried[index]) if index in retried else output
            for index, output in enumerate(outputs)
        ]

    def _is_possible_reasoning(self, output: BackendOutput) -> bool:
        """Return whether `output` may be truncated reasoning, opened by the prompt."""
        return (
            output.response.finish_reason == FinishReason.LENGTH
            and self._budget != 0
            and not (self._has_plain_answer or _has_reasoning(output))
        )

    def _is_truncated(self, output: BackendOutput) -> bool:
        """Return whether `output` reached the limit or, without a finish reason, may have."""
        text, finish_reason = output.response.text, output.response.finish_reason
        if text is None or finish_reason:
            return text is not None and finish_reason == FinishReason.LENGTH
        return has_unclosed_reasoning(text) or len(text) >= self._answer_limit


def is_plain_answer(output: BackendOutput) -> bool:
    """Return whether the model ended `output` without reasoning, so that no prompt opens any."""
    response = output.response
    return (
        response.finish_reason == FinishReason.STOP
        and response.text is not None
        and not _has_reasoning(output)
    )


def _has_reasoning(output: BackendOutput) -> bool:
    return bool(
        output.separate_reasoning_length
        or output.token_counts.get("reasoning_tokens")
        or contains_reasoning(output.response.text or "")
        or output.response.find_failure() == GenerationFailure.UNFINISHED_REASONING
    )


def _estimate_answer_tokens(output: BackendOutput, text: str, answer: str) -> float:
    output_tokens = output.token_counts.get("output_tokens", 0)
    if reasoning_tokens := output.token_counts.get("reasoning_tokens"):
        # Most providers count reasoning among the output tokens. Gemini and xAI do not.
        return (
            output_tokens - reasoning_tokens if output_tokens >= reasoning_tokens else output_tokens
        )
    return output_tokens * len(answer) / max(1, len(text) + output.separate_reasoning_length)


def _has_reasoning_prompt(backend: Any) -> bool:
    """Return whether `backend` has a chat template whose generation prompt opens reasoning."""
    messages = [{"role": "user", "content": [{"type": "text", "text": "?"}]}]
    enable_thinking = getattr(backend, "enable_thinking", None)
    options = {} if enable_thinking is None else {"enable_thinking": enable_thinking}
    for name in ("processor", "_processor", "tokenizer"):
        with suppress(Exception):  # no such attribute, no template, or another message format
            prompt = getattr(backend, name).apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False, **options
            )
            return has_unclosed_reasoning(prompt.rpartition("?")[2])
    return False
