"""`hf_vlm`, the lmms-eval backend for transformers vision-language models."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Self

from accelerate import Accelerator
from lmms_eval.api.instance import GenerationResult, TokenCounts
from lmms_eval.api.model import lmms
from lmms_eval.utils import simple_parse_args_string
from tqdm import tqdm

from adapters.batching import generate_responses
from adapters.errors import ModelError
from adapters.inference_options import InferenceOptions
from adapters.loading import load
from adapters.prompts import Conversation
from adapters.requests import get_effective_settings, parse_messages, parse_simple_request
from faithful_core.exit_handling import exit_on_error_under_lmms_eval

_LOAD_OPTIONS = (
    *("peft", "dtype", "device", "load_in_4bit", "enable_thinking", "chat_template_kwargs"),
    *("revision", "trust_remote_code", "attn_implementation", "device_map"),
)


@dataclass
class FinishedGeneration(GenerationResult):  # type: ignore[misc]
    """lmms-eval's result of a request, with the reason why generation ended."""

    text: str
    token_counts: Any = None
    finish_reason: str | None = None


class HfVlm(lmms):  # type: ignore[misc]
    """Generates with `adapters`. Unknown options go to the image processor."""

    is_simple = False
    reports_each_response = True
    """Each response goes to `cache_hook`, with its request, as soon as it is finished."""

    def __init__(
        self,
        pretrained: str | None = None,
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        system_prompt: str | None = None,
        cuda_graphs: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.accelerator = Accelerator()
        self._rank = self.accelerator.process_index
        self._world_size = self.accelerator.num_processes
        self.device = self.accelerator.device
        self._system_prompt = system_prompt
        with exit_on_error_under_lmms_eval():
            self._batch_size = _parse_batch_size(batch_size) or max_batch_size
            self._inference_options = InferenceOptions.from_model_args(options)
            options = {
                name: _parse_json_option(name, value)
                for name, value in options.items()
                if name not in InferenceOptions.model_fields
            }
            load_options = {name: options.pop(name) for name in _LOAD_OPTIONS if name in options}
            self.vlm = load(pretrained, processor_options=options, **load_options)
        self.vlm.model.requires_grad_(False)
        self.vlm.cuda_graphs = cuda_graphs

    @classmethod
    def create_from_arg_string(
        cls, arg_string: str | Mapping[str, Any], additional_config: Mapping[str, Any] | None = None
    ) -> Self:
        """Create the backend from `--model_args`, which override lmms-eval's other flags."""
        flags = {name: value for name, value in (additional_config or {}).items() if value}
        # `--batch_size 1` arrives as a string. The integer 1 is the command line's default.
        if flags.get("batch_size") == 1:
            del flags["batch_size"]
        arguments = (
            simple_parse_args_string(arg_string) if isinstance(arg_string, str) else arg_string
        )
        return cls(**{**flags, **arguments})

    def get_generation_settings(self, requested: Mapping[str, Any]) -> dict[str, Any]:
        """Return the generation settings that are used for a request with `requested`."""
        return get_effective_settings(self.vlm, requested, self._inference_options)

    def generate_until(self, requests: Sequence[Any]) -> list[FinishedGeneration]:
        """Generate a response to each request. Requests with equal settings share batches."""
        indices_by_settings: dict[str, list[int]] = {}
        for index, request in enumerate(requests):
            key = json.dumps(_get_settings(request), sort_keys=True, default=str)
            indices_by_settings.setdefault(key, []).append(index)
        results = {}
        progress = tqdm(total=len(requests), desc="Responding", miniters=0, disable=self.rank != 0)
        loaded_counter = count(1)

        def load_with_progress(request: Any) -> Conversation:
            # Many images are encoded before the first response is finished.
            progress.set_postfix(loaded=next(loaded_counter), refresh=False)
            progress.update(0)
            return self._load_conversation(request)

        with exit_on_error_under_lmms_eval(), progress:
            for indices in indices_by_settings.values():
                loaders = [partial(load_with_progress, requests[index]) for index in indices]
                settings = _get_settings(requests[indices[0]])
                for offset, response in generate_responses(
                    self.vlm, loaders, settings, self._batch_size, self._inference_options
                ):
                    counts = TokenCounts(response.prompt_token_count, response.token_count)
                    result = FinishedGeneration(response.text, counts, response.finish_reason)
                    self.cache_hook.add_partial("generate_until", requests[indices[offset]], result)
                    results[indices[offset]] = result
                    progress.update()
        return [results[index] for index in range(len(requests))]

    def loglikelihood(self, requests: Sequence[Any]) -> list[tuple[float, bool]]:
        """Reject the requests. lmms-eval 0.7 cannot score likelihood tasks from any backend."""
        with exit_on_error_under_lmms_eval():
            raise ModelError("hf_vlm does not support likelihood tasks. Use a generative variant.")

    def generate_until_multi_round(self, requests: Sequence[Any]) -> list[str]:
        """Reject the requests."""
        with exit_on_error_under_lmms_eval():
            raise ModelError("hf_vlm does not support multi-round tasks.")

    def clean(self) -> None:
        """Release the model's memory before the judges start."""
        del self.vlm
        super().clean()

    def _load_conversation(self, request: Any) -> Conversation:
        text, get_messages, get_visuals, doc_id, task, split = request.args
        try:
            doc = self.task_dict[task][split][doc_id]
            if callable(get_messages):
                conversation = parse_messages(get_messages(doc))
            else:  # a task with a custom class may use the layout of non-chat backends
                conversation = parse_simple_request(text, get_visuals(doc))
        except (ModelError, OSError) as error:
            raise ModelError(f"{task}, document {doc_id}: {error}") from error
        return list(self._apply_system_prompt(list(conversation), self._system_prompt))


def _get_settings(request: Any) -> Mapping[str, Any]:
    return next((argument for argument in request.args if isinstance(argument, dict)), {})


def _parse_batch_size(size: int | str | None) -> int | None:
    if size is None or str(size).startswith("auto"):
        return None
    if not str(size).isdecimal() or int(size) < 1:
        raise ModelError(f"batch_size must be auto or a positive integer, got {size}.")
    return int(size)


def _parse_json_option(name: str, value: Any) -> Any:
    """Parse a value such as `{"longest_edge": 1024}`, which lmms-eval leaves as a string."""
    if not isinstance(value, str) or not value.startswith(("{", "[")):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise ModelError(f"{name}={value} is not valid JSON: {error}") from error
