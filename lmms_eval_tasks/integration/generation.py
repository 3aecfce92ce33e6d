"""Intercept the backend's `generate_until` call for the requests of our tasks."""

import copy
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from lmms_eval.caching.response_cache import is_deterministic

from faithful_core.exit_handling import exit_on_error_under_lmms_eval
from faithful_core.hashing import hash_json
from faithful_core.reasoning import THINK_DELIMITERS
from lmms_eval_tasks.integration.backend_clients import (
    ClientObserver,
    is_backend_subclass,
    override_attribute,
    supports_repeated_calls,
)
from lmms_eval_tasks.integration.invocation import Invocation
from lmms_eval_tasks.integration.outputs import BackendOutput
from lmms_eval_tasks.integration.reasoning_budget import ReasoningBudget
from lmms_eval_tasks.integration.response_checkpoint import ResponseCheckpoint
from lmms_eval_tasks.model_fingerprint import compute_model_fingerprint
from lmms_eval_tasks.runs import GenerationRecord, get_installed_versions

GenerateUntil = Callable[[Sequence[Any]], list[Any]]
"""A backend's `generate_until`."""

_logger = logging.getLogger(__name__)

_OPENAI_URL = "https://api.openai.com/"
_ROUNDS_PER_CHUNK = 8
_MIN_CHUNK_SIZE = 32


class TaskGenerator:
    """Generates this rank's responses to one task, with a checkpoint and a reasoning budget.

    Args:
        task_name: The name of the task.
        invocation: The lmms-eval call that runs the task.
        generation: The requested generation settings.
        inputs: JSON values that identify the task's rows and prompts, for the checkpoint's key.
        reasoning_tags: The reasoning delimiters of lmms-eval's `--reasoning_tags`.
    """

    def __init__(
        self,
        task_name: str,
        invocation: Invocation,
        generation: GenerationRecord,
        inputs: Any,
        reasoning_tags: Sequence[Sequence[str]],
    ) -> None:
        self.task_name = task_name
        self._invocation = invocation
        self._backend = backend = invocation.backend
        self._requested_settings = generation.settings
        self._reasoning_tags = reasoning_tags
        self._checkpoint = _create_checkpoint(task_name, invocation, generation, inputs)
        # A backend that reports its settings, as `hf_vlm` does, also budgets its own reasoning.
        self._reasoning_budget = (
            None
            if hasattr(backend, "get_generation_settings")
            else ReasoningBudget(backend, generation.settings)
        )

    def generate_responses(
        self, generate_until: GenerateUntil, requests: Sequence[Any]
    ) -> list[Any]:
        """Return a result for each request, from the checkpoint where it has one."""
        generate = partial(self._generate_outputs, generate_until)
        checkpoint = self._checkpoint
        if checkpoint is None:
            return [output.to_result() for output in generate(requests)]
        requests_by_row = {request.doc_id: request for request in requests}
        outputs = checkpoint.restore_outputs(requests_by_row, generate)
        missing = [request for row, request in requests_by_row.items() if row not in outputs]

        def save_result(_: str, request: Any, result: Any) -> None:
            with exit_on_error_under_lmms_eval():  # the backend would report it as its own bug
                checkpoint.save_outputs({request.doc_id: self.convert_result(result)})

        if _is_streaming_backend(self._backend):
            hook = SimpleNamespace(add_partial=save_result)
            with override_attribute(self._backend, "cache_hook", hook):
                outputs |= _index_by_row(missing, generate(missing))
        else:
            chunk_size = _get_chunk_size(self._backend)
            for start in range(0, len(missing), chunk_size):
                chunk = missing[start : start + chunk_size]
                outputs |= (chunk_outputs := _index_by_row(chunk, generate(chunk)))
                checkpoint.save_outputs(chunk_outputs)
                _logger.warning("Requested %d of %d responses.", len(outputs), len(requests_by_row))
        return [outputs[request.doc_id].to_result() for request in requests]

    def prepare_request(self, request: Any) -> Any:
        """Return `request` as the backend must get it in a call that other tasks share."""
        budget = self._reasoning_budget
        return _set_token_limit(request, budget.token_limit) if budget else request

    def convert_result(self, result: Any) -> BackendOutput:
        """Convert a result that the backend generated while its client was not observed."""
        output = self._normalize_output(BackendOutput.from_result(result))
        if self._reasoning_budget:
            return self._reasoning_budget.apply_answer_limit(output)
        settings = self._backend.get_generation_settings(dict(self._requested_settings))
        return replace(output, settings=settings)

    def delete_checkpoint(self) -> None:
        """Delete the checkpoint, so that the same command starts a new run."""
        if self._checkpoint:
            self._checkpoint.delete()

    def _generate_outputs(
        self, generate_until: GenerateUntil, requests: Sequence[Any]
    ) -> list[BackendOutput]:
        if self._reasoning_budget:
            generate = partial(self._generate_with_limit, generate_until)
            return self._reasoning_budget.generate_responses(generate, requests)
        return [self.convert_result(result) for result in _call_backend(generate_until, requests)]

    def _generate_with_limit(
        self, generate_until: GenerateUntil, requests: Sequence[Any], token_limit: int
    ) -> list[BackendOutput]:
        backend, observer = self._backend, ClientObserver()
        limited_requests = [_set_token_limit(request, token_limit) for request in requests]
        with ExitStack() as stack:
            stack.enter_context(observer.wrap_client(backend))
            # `vllm` raises the limit to its own `max_new_tokens`, whose default is 1,024 or more.
            is_default = "max_new_tokens" not in self._invocation.model_args
            if is_default and is_backend_subclass(backend, "simple.vllm"):
                stack.enter_context(override_attribute(backend, "max_new_tokens", token_limit))
            results = _call_backend(generate_until, limited_requests)
        return [self._normalize_output(observer.read_result(result)) for result in results]

    def _normalize_output(self, output: BackendOutput) -> BackendOutput:
        """Redact the error message, and convert `--reasoning_tags` to the standard delimiters."""
        text = output.response.text
        for tags in self._reasoning_tags:
            for tag, delimiter in zip(tags, THINK_DELIMITERS, strict=True):
                text = text and text.replace(tag, delimiter)
        error = self._invocation.redact_secrets(output.response.error)
        return output.replace_response(text=text, error=error)


class GenerationInterceptor:
    """Stands in for a backend's `generate_until` for one call, and then restores it.

    It routes the requests of each registered task through its `TaskGenerator`. An exception ends
    the `lmms-eval` command with an error.
    """

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._generate_until: GenerateUntil = backend.generate_until
        self._generators: dict[str, TaskGenerator] = {}
        self._override = ExitStack()
        self._override.enter_context(override_attribute(backend, "generate_until", self))

    @classmethod
    def register_task(cls, backend: Any, generator: TaskGenerator) -> None:
        """Route a task's requests through `generator` in the next call of `backend`."""
        installed = backend.generate_until
        interceptor = installed if isinstance(installed, cls) else cls(backend)
        interceptor._generators[generator.task_name] = generator

    def __call__(self, requests: Sequence[Any]) -> list[Any]:
        self._override.close()
        groups: dict[TaskGenerator | None, list[Any]] = defaultdict(list)
        for request in requests:
            groups[self._generators.get(request.task_name)].append(request)
        with exit_on_error_under_lmms_eval():
            backend = self._backend
            if len(groups) > 1 and not (
                _is_streaming_backend(backend) or supports_repeated_calls(backend)
            ):
                return self._generate_in_one_call(requests)
            results = {
                generator: iter(
                    generator.generate_responses(self._generate_until, group)
                    if generator
                    else self._generate_until(group)
                )
                for generator, group in groups.items()
            }
            return [next(results[self._generators.get(request.task_name)]) for request in requests]

    def _generate_in_one_call(self, requests: Sequence[Any]) -> list[Any]:
        generators = [self._generators.get(request.task_name) for request in requests]
        prepared_requests = [
            generator.prepare_request(request) if generator else request
            for generator, request in zip(generators, requests, strict=True)
        ]
        results = _call_backend(self._generate_until, prepared_requests)
        return [
            generator.convert_result(result).to_result() if generator else result
            for generator, result in zip(generators, results, strict=True)
        ]


def _create_checkpoint(
    task_name: str, invocation: Invocation, generation: GenerationRecord, inputs: Any
) -> ResponseCheckpoint | None:
    """Return None if responses are sampled, as only a new start gives those of the seed."""
    backend = invocation.backend
    can_resume = _is_streaming_backend(backend) or is_backend_subclass(backend, "simple.openai")
    if not (can_resume and is_deterministic("generate_until", generation.settings)):
        return None
    fingerprint = compute_model_fingerprint(invocation.model_args)
    server_url = str(getattr(getattr(backend, "client", None), "base_url", ""))
    shard = [os.environ.get(name) for name in ("RANK", "WORLD_SIZE")]
    key = hash_json(
        repr(generation), inputs, fingerprint, server_url, shard, get_installed_versions()
    )
    is_model_identified = (
        (invocation.backend_name == "hf_vlm" and fingerprint is not None)
        or server_url.startswith(_OPENAI_URL)
        or invocation.uses_cache
    )
    path = invocation.model_directory / f"{task_name}_{key[:16]}.unfinished"
    return ResponseCheckpoint(path, verify_model=not is_model_identified)


def _call_backend(generate_until: GenerateUntil, requests: Sequence[Any]) -> list[Any]:
    results = list(generate_until(requests)) if requests else []
    if len(results) != len(requests):
        raise RuntimeError(
            f"The backend returned {len(results)} responses to {len(requests)} requests."
        )
    return results


def _set_token_limit(request: Any, token_limit: int) -> Any:
    """Return a copy of `request` with one limit, as stock backends may reject unknown settings."""

    def convert_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
        converted = {**settings, "max_new_tokens": token_limit}
        converted.pop("max_reasoning_tokens", None)
        return converted

    limited_request = copy.copy(request)
    limited_request.arguments = tuple(
        convert_settings(argument) if isinstance(argument, dict) else argument
        for argument in request.args
    )
    return limited_request


def _is_streaming_backend(backend: Any) -> bool:
    return bool(getattr(backend, "reports_each_response", False))


def _get_chunk_size(backend: Any) -> int:
    concurrency: int = (
        backend.adaptive_config.max_concurrency
        if backend.adaptive_concurrency
        else backend.num_concurrent
    )
    return max(_MIN_CHUNK_SIZE, _ROUNDS_PER_CHUNK * concurrency)


def _index_by_row(
    requests: Sequence[Any], outputs: Sequence[BackendOutput]
) -> dict[int, BackendOutput]:
    return {request.doc_id: output for request, output in zip(requests, outputs, strict=True)}
