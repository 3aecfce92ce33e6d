"""Parse lmms-eval's requests into conversations and generation settings."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import GenerationConfig
from transformers.image_utils import load_image

from adapters.contrastive_decoding import VisualContrast
from adapters.errors import ModelError
from adapters.generation import Decoding
from adapters.inference_options import InferenceOptions
from adapters.inputs import Prompt
from adapters.model import VisionLanguageModel
from adapters.prompts import Conversation, split_reasoning
from faithful_core.reasoning import DEFAULT_MAX_REASONING_TOKENS

logger = logging.getLogger(__name__)

_DECODING_SETTINGS = {
    *("max_new_tokens", "max_gen_toks", "max_reasoning_tokens", "until", "do_sample"),
    *("temperature", "top_p", "top_k", "repetition_penalty", "use_cache"),
}
_NEUTRAL_VALUES = {
    "num_beams": 1,
    "num_return_sequences": 1,
    "min_new_tokens": 0,
    "length_penalty": 1,
}


def parse_messages(messages: Sequence[Mapping[str, Any]]) -> Conversation:
    """Return lmms-eval's chat messages with their images opened."""
    return [
        {"role": message["role"], "content": _load_images(message["content"])}
        for message in messages
    ]


def parse_simple_request(text: str, visuals: Sequence[Any] | None) -> Conversation:
    """Return a conversation of the text and images that a task gives to a non-chat backend."""
    image_parts = [{"type": "image", "url": visual} for visual in visuals or []]
    content = [*image_parts, {"type": "text", "text": text}]
    return parse_messages([{"role": "user", "content": content}])


def _load_images(content: str | Sequence[Mapping[str, Any]]) -> str | list[Mapping[str, Any]]:
    if isinstance(content, str):
        return content
    try:
        return [
            {"type": "image", "image": load_image(part["url"])} if part["type"] == "image" else part
            for part in content
        ]
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(f"cannot read an image: {str(error)[:300]}") from error


def parse_stop_strings(settings: Mapping[str, Any]) -> list[str]:
    """Return the strings of `until`, except a blank line.

    lmms-eval adds a blank line to every task without `until`, which would end an explanation after
    its first paragraph. Its Qwen backend ignores that string too.
    """
    until = settings.get("until") or []
    candidates = [until] if isinstance(until, str) else until
    return [text for text in candidates if text not in ("", "\n\n")]


def decode_until_stop_string(
    vlm: VisionLanguageModel, ids: Sequence[int], stop_strings: Sequence[str]
) -> str:
    """Return the text of a response up to the first stop string in its answer."""
    text = vlm.prompter.decode_partial(ids)
    return text[: _find_stop_string(text, stop_strings)].rstrip()


def _find_stop_string(text: str, stop_strings: Sequence[str]) -> int | None:
    """Return the index of the first stop string after any reasoning block, or None."""
    answer = (split_reasoning(text)[1] or "").lstrip()
    start = len(text) - len(answer)
    return min((start + answer.index(one) for one in stop_strings if one in answer), default=None)


def parse_decoding(
    vlm: VisionLanguageModel, settings: Mapping[str, Any], options: InferenceOptions | None = None
) -> Decoding:
    """Convert a task's `generation_kwargs` to a `Decoding`.

    Decoding is greedy unless the settings ask to sample, as lmms-eval's response cache assumes.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    stop_strings = parse_stop_strings(settings)
    # A stop string spans at most as many tokens as it has bytes.
    max_stop_tokens = max((len(text.encode()) for text in stop_strings), default=0)

    def has_stop_string(_: Prompt, ids: Sequence[int]) -> bool:
        tail = vlm.prompter.tokenizer.decode(ids[-max_stop_tokens:])
        if not any(text in tail for text in stop_strings):
            return False
        return _find_stop_string(vlm.prompter.decode_partial(ids), stop_strings) is not None

    others = {
        name: value
        for name, value in settings.items()
        if name not in _DECODING_SETTINGS and _NEUTRAL_VALUES.get(name) != value
    }
    extra = {name: value for name, value in others.items() if hasattr(GenerationConfig(), name)}
    if ignored := sorted(others.keys() - extra.keys()):
        logger.warning("hf_vlm ignores the generation settings: %s", ", ".join(ignored))
    if "num_return_sequences" in extra:
        raise ModelError("num_return_sequences must be 1. Use --repeats for more responses.")
    contrast = None
    if options and options.vcd:
        contrast = VisualContrast(
            options.vcd_alpha, options.vcd_beta, options.vcd_noise_step, options.vcd_seed
        )
    do_sample = settings.get("do_sample")
    default_penalty = vlm.generation_config.repetition_penalty or 1
    try:
        temperature = float(settings.get("temperature", bool(do_sample)))
        temperature = 0.0 if do_sample is False else temperature
        return Decoding(
            max_new_tokens=int(settings.get("max_new_tokens", settings.get("max_gen_toks", 1024))),
            temperature=temperature,
            top_p=float(settings.get("top_p", 1)) if temperature else 1.0,
            top_k=int(settings.get("top_k", 0)) if temperature else 0,
            repetition_penalty=float(settings.get("repetition_penalty", default_penalty)),
            stop=has_stop_string if stop_strings else None,
            extra=extra,
            max_reasoning_tokens=int(
                settings.get("max_reasoning_tokens", DEFAULT_MAX_REASONING_TOKENS)
            ),
            contrast=contrast,
        )
    except ValueError as error:
        raise ModelError(f"A setting in {json.dumps(settings)} is not a number: {error}") from error


def get_effective_settings(
    vlm: VisionLanguageModel, settings: Mapping[str, Any], options: InferenceOptions | None = None
) -> dict[str, Any]:
    """Return the generation settings that `vlm` uses when a task requests `settings`."""
    decoding = parse_decoding(vlm, settings)
    names = (
        *("max_new_tokens", "max_reasoning_tokens", "temperature", "top_p", "top_k"),
        "repetition_penalty",
    )
    effective = {name: getattr(decoding, name) for name in names}
    effective |= {"do_sample": decoding.temperature > 0, "until": parse_stop_strings(settings)}
    if template_kwargs := vlm.prompter.chat_template_kwargs:
        effective["chat_template_kwargs"] = template_kwargs
    return effective | dict(decoding.extra) | (options.get_settings() if options else {})
