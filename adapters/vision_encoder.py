"""Compute and cache image features.

The vision encoder here is everything in a model except its language model, projector included.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import torch
from cachetools import LRUCache
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn

from adapters.eval_mode import use_eval_mode
from adapters.families import ModelFamily
from adapters.feature_cache import ImageFeatureDiskCache, get_feature_directory
from adapters.inputs import Prompt, concatenate_inputs

MEMORY_CACHE_BYTES = 512 * 2**20
# A CPU is fastest on one image per call. On a GPU, this limit bounds the activations.
GPU_PIXEL_VALUES_PER_CALL = 2**25


class VisionEncoder:
    """Computes the image features of prompts. While frozen, it runs once per distinct image."""

    def __init__(self, model: Any, family: ModelFamily) -> None:
        self._model = model
        self._family = family
        language_model = family.get_language_model(model)
        self._modules = [
            module for module in model.base_model.children() if module is not language_model
        ]
        self._memory_cache: LRUCache[str, Tensor] = LRUCache(
            MEMORY_CACHE_BYTES, getsizeof=attrgetter("nbytes")
        )

    def parameters(self) -> Iterator[nn.Parameter]:
        """Yield the parameters of the vision encoder and its projector."""
        yield from self._model.base_model.parameters(recurse=False)
        for module in self._modules:
            yield from module.parameters()

    @property
    def is_frozen(self) -> bool:
        """Whether no parameter requires a gradient."""
        return not any(parameter.requires_grad for parameter in self.parameters())

    @torch.no_grad()
    def compute_features(self, prompts: Sequence[Prompt]) -> list[Tensor | None]:
        """Return each prompt's features, or None without an image. Weights must not be sharded."""
        pending = [one for one in dict.fromkeys(prompts) if one.image_key and one.features is None]
        computed: dict[Prompt, Tensor] = {}
        if pending:
            with use_eval_mode(*self._modules):
                encoded_images = self._encode_with_caches(pending)
                features = self._family.compute_features(self._model, pending, encoded_images)
            computed = dict(zip(pending, features, strict=True))
        return [computed.get(prompt, prompt.features) for prompt in prompts]

    def attach_features(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Return `prompts` with features in place of their pixel values, which are far larger."""
        with_features = {
            prompt: replace(
                prompt,
                features=features,
                image_inputs={
                    name: values
                    for name, values in prompt.image_inputs.items()
                    if not name.startswith("pixel_")
                },
            )
            for prompt, features in zip(prompts, self.compute_features(prompts), strict=True)
        }
        return [with_features[prompt] for prompt in prompts]

    def create_forward_arguments(self, prompts: Sequence[Prompt]) -> dict[str, Any]:
        """Return the arguments that give a forward call the image features of `prompts`."""
        features = [rows for rows in self.compute_features(prompts) if rows is not None]
        return self._family.create_feature_arguments(self._model, features)

    def clear_memory_cache(self) -> None:
        """Discard the encoder outputs that are cached in memory."""
        self._memory_cache.clear()

    @contextmanager
    def disable_gradients_if_frozen(self) -> Iterator[None]:
        """Keep a frozen vision encoder out of the autograd graph of a forward call.

        Activation checkpointing requires gradients for the encoder's input, frozen or not.
        """
        was_enabled = torch.is_grad_enabled()

        def disable_gradients(*_: object) -> None:
            torch.set_grad_enabled(False)

        def restore_gradients(*_: object) -> None:
            torch.set_grad_enabled(was_enabled)

        with ExitStack() as stack:
            if self.is_frozen:
                stack.enter_context(use_eval_mode(*self._modules))
                for module in self._modules:
                    stack.enter_context(module.register_forward_pre_hook(disable_gradients))
                    stack.enter_context(
                        module.register_forward_hook(restore_gradients, always_call=True)
                    )
            yield

    @cached_property
    def _disk_cache(self) -> ImageFeatureDiskCache | None:
        """None if no directory is set, or if an adapter's state also determines the output."""
        directory = get_feature_directory()
        children = (child for module in self._modules for child in module.modules())
        if directory is None or any(isinstance(child, BaseTunerLayer) for child in children):
            return None
        config = self._model.config.to_diff_dict()
        return ImageFeatureDiskCache(directory, config, self.parameters())

    def _encode_with_caches(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        by_image = {prompt.image_key: prompt for prompt in prompts}
        if not self.is_frozen:
            encoded = dict(self._encode_in_batches(list(by_image.values())))
            return [encoded[prompt.image_key] for prompt in prompts]

        disk_cache, select_inputs = self._disk_cache, self._family.select_encoder_inputs
        encoded = {}
        for key, prompt in by_image.items():
            if key in self._memory_cache:
                encoded[key] = self._memory_cache[key]
            elif disk_cache and (stored := disk_cache.read(select_inputs(prompt))) is not None:
                encoded[key] = stored.to(self._model.device)
        missing = [prompt for key, prompt in by_image.items() if key not in encoded]
        for key, output in self._encode_in_batches(missing):
            encoded[key] = output
            if disk_cache:
                disk_cache.write(select_inputs(by_image[key]), output)
        self._memory_cache.update(
            {key: output for key, output in encoded.items() if output.nbytes <= MEMORY_CACHE_BYTES}
        )
        return [encoded[prompt.image_key] for prompt in prompts]

    def _encode_in_batches(self, prompts: Sequence[Prompt]) -> Iterator[tuple[str, Tensor]]:
        """Yield the image key and the encoder's output for each prompt."""
        limit = 1 if self._model.device.type == "cpu" else GPU_PIXEL_VALUES_PER_CALL
        batch: list[Prompt] = []
        value_count = 0
        for prompt in prompts:
            batch.append(prompt)
            value_count += prompt.image_inputs["pixel_values"].numel()
            if value_count >= limit or prompt is prompts[-1]:
                yield from zip((one.image_key for one in batch), self._encode(batch), strict=True)
                batch, value_count = [], 0

    def _encode(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        inputs = concatenate_inputs(
            [self._family.select_encoder_inputs(prompt) for prompt in prompts], self._model.device
        )
        dtype = next(self._modules[0].parameters()).dtype
        inputs["pixel_values"] = inputs["pixel_values"].to(dtype)
        token_counts = [prompt.ids.count(self._model.config.image_token_id) for prompt in prompts]
        outputs = self._family.encode_images(self._model, inputs, token_counts)
        return [output.clone() for output in outputs]  # a view would keep the batch in memory
