"""Convert between text and token ids, in the same way for evaluation and training."""

import hashlib
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image

from adapters.errors import ModelError
from adapters.families import ModelFamily
from adapters.inputs import Prompt
from faithful_core.reasoning import REASONING_DELIMITERS

Conversation = Sequence[Mapping[str, Any]]
"""Chat messages whose content is a string, or a list of text parts and PIL image parts."""

_PROBE_RESPONSE = "PROBE RESPONSE"


def ask(image: Image.Image | None, question: str) -> Conversation:
    """Return a conversation of one user message: `image`, if given, followed by `question`."""
    image_parts = [] if image is None else [{"type": "image", "image": image}]
    return [{"role": "user", "content": [*image_parts, {"type": "text", "text": question}]}]


def split_reasoning(text: str) -> tuple[str, str | None]:
    """Split a response into its leading reasoning block and its answer.

    The block is "" if there is none. The answer is None if the block is not closed.
    """
    for opening, closing in REASONING_DELIMITERS:
        if text.startswith(opening):
            reasoning, is_closed, answer = text.partition(closing)
            return (reasoning + closing, answer) if is_closed else (text, None)
    return "", text


class PromptEncoder:
    """Encodes prompts and responses with a model's processor and chat template.

    Attributes:
        end_id: The token that ends a response in the chat template.
        stop_ids: All tokens that end generation.
        reasoning_prefix: The opening delimiter, if the template ends prompts inside a reasoning
            block. `decode` puts it in front of each response.
    """

    def __init__(
        self,
        processor: Any,
        family: ModelFamily,
        eos_ids: Iterable[int] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.chat_template_kwargs = dict(chat_template_kwargs or {})
        self._family = family
        if family.uses_chat_template and not processor.chat_template:
            raise ModelError(
                f"{self.tokenizer.name_or_path} has no chat template, so its prompt format is "
                "unknown. Use an instruction-tuned checkpoint, or add a chat_template.jinja."
            )
        control_tokens = {
            token_id: token.content
            for token_id, token in self.tokenizer.added_tokens_decoder.items()
            if token.special
        }
        self._control_pattern = _compile_alternatives(control_tokens.values())
        # Some tokenizers mark reasoning delimiters as special. Responses must keep those.
        delimiters = "".join(map("".join, REASONING_DELIMITERS))
        self._hidden_tokens = {
            token_id: text for token_id, text in control_tokens.items() if text not in delimiters
        }
        self._hidden_pattern = _compile_alternatives(self._hidden_tokens.values())
        self._image_token = str(getattr(processor, "image_token", "<image>"))
        self.reasoning_prefix, self._answer_prefix, self.end_id = self._probe_chat_template()
        self.stop_ids = frozenset({self.end_id, *eos_ids})
        self._validate_chat_template_kwargs()

    def encode(self, conversations: Iterable[Conversation]) -> list[Prompt]:
        """Encode each conversation. Images that several of them show are preprocessed once."""
        # In these families, the text after an image is tokenized independently of the image.
        can_replace_suffix = self._family.model_types and not self._family.features_depend_on_text
        prompts = []
        by_prefix: dict[tuple[str, str], tuple[Prompt, str]] = {}
        for conversation in conversations:
            text, images = self._render_conversation(conversation)
            image_key = _hash_images(images)
            prefix, _, suffix = text.rpartition(self._image_token)
            earlier = by_prefix.get((image_key, prefix))
            prompt = self._replace_suffix(*earlier, suffix) if earlier else None
            if prompt is None:
                prompt = self._run_processor(text, images, image_key)
                if can_replace_suffix and images:
                    by_prefix[image_key, prefix] = prompt, suffix
            prompts.append(prompt)
        return prompts

    def response_ids(self, text: str) -> list[int]:
        """Return the token ids with which the model would respond `text`, end token included."""
        escaped = self._escape_control_tokens(text, self._hidden_pattern)
        if split_reasoning(text)[0]:
            continuation = escaped.removeprefix(self.reasoning_prefix)
            continuation = continuation.lstrip() if self.reasoning_prefix else continuation
        else:
            continuation = self._answer_prefix + escaped if text else ""
        # SentencePiece treats the start of a text specially, so tokenize after an anchor.
        anchor = ":" if continuation.startswith(" ") and self._answer_prefix else ""
        return [*self._tokenize(anchor + continuation)[len(self._tokenize(anchor)) :], self.end_id]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of a response, with its reasoning and without its end token."""
        return self.decode_partial(ids).rstrip()

    def decode_partial(self, ids: Sequence[int]) -> str:
        """Decode as `decode` does, but keep trailing whitespace, which may be a stop string."""
        visible_ids = [
            token
            for token in ids
            if token not in self.stop_ids and token not in self._hidden_tokens
        ]
        text: str = self.tokenizer.decode(visible_ids)
        return self.reasoning_prefix + text.lstrip()

    def count_reasoning_tokens(self, ids: Sequence[int]) -> int | None:
        """Return the length of the response's leading reasoning block, or None if it is open."""

        def has_answer(length: int) -> bool:
            reasoning, answer = split_reasoning(self.decode_partial(ids[:length]))
            return bool(reasoning) and answer is not None

        reasoning, answer = split_reasoning(self.decode_partial(ids))
        if answer is None:
            return None
        return bisect_left(range(len(ids)), True, key=has_answer) if reasoning else 0

    def _tokenize(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def _escape_control_tokens(self, text: str, pattern: re.Pattern[str]) -> str:
        """Insert a zero-width space into each match of `pattern`, so that it stays text.

        Image placeholders, which datasets write beside the image itself, are removed.
        """
        text = text.replace(self._image_token, "")
        return pattern.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)

    def _render_conversation(self, conversation: Conversation) -> tuple[str, list[Image.Image]]:
        messages = []
        images: list[Any] = []
        for message in conversation:
            content = message["content"]
            parts = []
            for part in (
                [{"type": "text", "text": content}] if isinstance(content, str) else content
            ):
                if part["type"] == "text":
                    text = self._escape_control_tokens(part["text"], self._control_pattern)
                    parts.append({"type": "text", "text": text})
                elif part["type"] == "image":
                    images.append(part["image"])
                    parts.append({"type": "image"})
                else:
                    raise ModelError(f"Message content must be text or image, got {part['type']}.")
            messages.append({"role": message["role"], "content": parts})
        return self._family.format_prompt(
            self.processor, messages, images, self.chat_template_kwargs
        )

    def _run_processor(self, text: str, images: list[Image.Image], image_key: str) -> Prompt:
        bos = self.tokenizer.bos_token
        options = {"add_special_tokens": False} if bos and text.startswith(bos) else {}
        try:
            outputs = dict(
                self.processor(
                    text=[text], images=[images] if images else None, return_tensors="pt", **options
                )
            )
        except ValueError as error:
            raise ModelError(
                f"The processor rejected the prompt {text[:200]!r}: {error}"
            ) from error
        ids_1L = outputs.pop("input_ids")
        outputs.pop("attention_mask", None)
        token_inputs, image_inputs = self._family.split_processor_outputs(outputs, ids_1L)
        return Prompt(tuple(ids_1L[0].tolist()), image_key, token_inputs, image_inputs)

    def _replace_suffix(self, prompt: Prompt, old_suffix: str, new_suffix: str) -> Prompt | None:
        """Replace the text after the last image. Return None if it was tokenized unexpectedly."""
        old_ids, new_ids = (
            self._tokenize(self._image_token + suffix)[1:] for suffix in (old_suffix, new_suffix)
        )
        prefix_length = len(prompt.ids) - len(old_ids)
        # Text that precedes the suffix could merge with it into other tokens.
        follows_control_token = prompt.ids[prefix_length - 1] in self._hidden_tokens
        if list(prompt.ids[prefix_length:]) != old_ids or not follows_control_token:
            return None
        token_inputs = {
            name: torch.nn.functional.pad(values[:, :prefix_length], (0, len(new_ids)))
            for name, values in prompt.token_inputs.items()
        }
        ids = (*prompt.ids[:prefix_length], *new_ids)
        return replace(prompt, ids=ids, token_inputs=token_inputs)

    def _probe_chat_template(self) -> tuple[str, str, int]:
        """Return `reasoning_prefix`, the text between a prompt and its answer, and `end_id`."""
        eos_id: int = self.tokenizer.eos_token_id
        if not self._family.uses_chat_template:
            return "", " ", eos_id
        question = ask(None, "?")
        response = {"role": "assistant", "content": [{"type": "text", "text": _PROBE_RESPONSE}]}
        prompt, _ = self._render_conversation(question)
        dialogue = self.processor.apply_chat_template(
            [*question, response], **self.chat_template_kwargs
        )
        before, _, after = dialogue.partition(_PROBE_RESPONSE)
        answer_prefix = before[len(prompt) :] if before.startswith(prompt) else ""
        reasoning_prefix = ""
        for opening, closing in REASONING_DELIMITERS:
            if prompt.rstrip().endswith(opening.rstrip()):
                reasoning_prefix = opening
                answer_prefix = answer_prefix if closing in answer_prefix else closing
                break
        end_token = self._control_pattern.match(after.lstrip())  # LLaVA's templates have none
        end_id = self.tokenizer.convert_tokens_to_ids(end_token[0]) if end_token else eos_id
        return reasoning_prefix, answer_prefix, end_id

    def _validate_chat_template_kwargs(self) -> None:
        """Reject a variable that the template never reads, which Jinja would silently ignore."""
        template = str(getattr(self.processor, "chat_template", None) or "")
        for name, value in self.chat_template_kwargs.items():
            is_default = name == "enable_thinking" and value == bool(self.reasoning_prefix)
            if not is_default and not re.search(rf"\b{re.escape(name)}\b", template):
                raise ModelError(
                    f"{name}={value} would have no effect: the chat template of "
                    f"{self.tokenizer.name_or_path} does not use {name}. Remove it."
                )


def _compile_alternatives(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)) or "(?!)")


def _hash_images(images: Sequence[Image.Image]) -> str:
    digest = hashlib.sha256()
    for image in images:
        digest.update(repr((image.mode, image.size, image.getpalette())).encode())
        digest.update(image.tobytes())
    return digest.hexdigest() if images else ""
