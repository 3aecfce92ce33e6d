"""Encode examples as model inputs one batch at a time, so that few images are in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from adapters.errors import ModelError
from adapters.inputs import Prompt
from adapters.prompts import PromptEncoder
from faithful_core.errors import UserError
from faithful_core.images import open_image
from trainers.data.batch_sampler import BatchEntry, GroupedBatchSampler
from trainers.data.examples import Example


@dataclass
class Batch:
    """N encoded examples."""

    entries: Sequence[BatchEntry]
    prompts: Sequence[Prompt]
    responses: Sequence[Sequence[Sequence[int]]]
    """The token ids of each example's responses."""
    weights_N: Tensor
    """Loss weights. A padding entry has weight 0."""

    @property
    def example_count(self) -> int:
        """The number of entries that are not padding."""
        return sum(not entry.is_padding for entry in self.entries)


class BatchDataset(Dataset[Any]):
    """A dataset that encodes a complete batch per call, so that each image is opened once."""

    def __init__(
        self, examples: Sequence[Example], prompt_encoder: PromptEncoder, max_length: int | None
    ) -> None:
        self._examples = examples
        self._prompt_encoder = prompt_encoder
        self._max_length = max_length

    def __len__(self) -> int:
        return len(self._examples)

    def __getitems__(self, entries: Sequence[BatchEntry]) -> Batch | UserError:
        """Return the batch, or its error: a worker would wrap a raised error in a traceback."""
        try:
            return self._encode_batch(entries)
        except ModelError as error:
            row = self._examples[entries[0].example_index].row
            return row.make_error(f"in this row's batch, {error}")
        except UserError as error:
            return error

    def check_truncated_pairs(self) -> None:
        """Raise `UserError` if `max_length` would truncate a pair's responses to the same tokens.

        This encodes the prompt of each pair whose responses start with the same token.
        """
        if self._max_length is None:
            return
        for index, example in enumerate(self._examples):
            first_ids = [self._prompt_encoder.response_ids(text)[0] for text in example.responses]
            if len(set(first_ids)) < len(first_ids):
                batch = self.__getitems__([BatchEntry(index, 0)])
                if isinstance(batch, UserError):
                    raise batch

    def _encode_batch(self, entries: Sequence[BatchEntry]) -> Batch:
        indices = [entry.example_index for entry in entries]
        examples = {index: self._examples[index] for index in indices}
        open_cached_image = cache(open_image)

        def load_part(part: dict[str, Any]) -> dict[str, Any]:
            is_image = part["type"] == "image"
            return {**part, "image": open_cached_image(part["image"])} if is_image else part

        conversations = (
            [
                {**message, "content": [*map(load_part, message["content"])]}
                for message in example.messages
            ]
            for example in examples.values()
        )
        prompts = dict(zip(examples, self._prompt_encoder.encode(conversations), strict=True))
        weights = [
            0.0 if entry.is_padding else examples[entry.example_index].weight for entry in entries
        ]
        return Batch(
            entries,
            [prompts[index] for index in indices],
            [self._encode_responses(examples[index], prompts[index]) for index in indices],
            torch.tensor(weights),
        )

    def _encode_responses(self, example: Example, prompt: Prompt) -> list[list[int]]:
        max_tokens = None if self._max_length is None else self._max_length - len(prompt.ids)
        if max_tokens is not None and max_tokens < 1:
            raise example.row.make_error(
                f"the prompt alone has {len(prompt.ids)} tokens, and prompts are never truncated. "
                f"Raise --max_length from {self._max_length}, or omit it."
            )
        responses = [self._prompt_encoder.response_ids(text) for text in example.responses]
        truncated = [ids[:max_tokens] for ids in responses]
        if len(truncated) == 2 and truncated[0] == truncated[1]:
            cause = "have the same tokens"
            if responses[0] != responses[1]:
                cause = f"are the same after truncation to --max_length {self._max_length}"
            raise example.row.make_error(
                f"`chosen` and `rejected` {cause}, so the pair has no gradient. Remove the row, or "
                "raise or omit --max_length."
            )
        return truncated


class BatchLoader(DataLoader[Any]):
    """A loader that forwards `Trainer`'s `set_epoch` call to its batch sampler."""

    def set_epoch(self, epoch: int) -> None:
        """Select the shuffle of `epoch`."""
        assert isinstance(self.batch_sampler, GroupedBatchSampler)
        self.batch_sampler.set_epoch(epoch)


def identity_collate(batch: Any) -> Any:
    """Return `batch` unchanged: `BatchDataset` has already collated it."""
    return batch
