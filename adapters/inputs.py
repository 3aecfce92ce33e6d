"""An encoded prompt, and the padded batches that any transformers model accepts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

PaddingSide = Literal["left", "right"]


@dataclass(frozen=True, eq=False)
class Prompt:
    """A conversation as model inputs, ending where the response begins.

    Attributes:
        ids: The token ids.
        image_key: A hash of the images' pixels, or "" without an image.
        token_inputs: The processor's outputs that have one entry per token, such as token types.
        image_inputs: Its other outputs, which are the arguments of `get_image_features`.
        features: One row per image token, once the vision encoder has run.
        distorted: In visual contrastive decoding, the same prompt with noise in its images.
    """

    ids: tuple[int, ...]
    image_key: str
    token_inputs: Mapping[str, Tensor]
    image_inputs: Mapping[str, Tensor]
    features: Tensor | None = None
    distorted: "Prompt | None" = None


def get_distorted_prompts(prompts: Sequence[Prompt]) -> list[Prompt]:
    """Return the distorted copy of each prompt, or nothing without contrastive decoding."""
    return [prompt.distorted for prompt in prompts if prompt.distorted]


def copy_to_device(values: ArrayLike, device: torch.device) -> Tensor:
    """Copy host values to `device`, without waiting for its queued work."""
    return torch.as_tensor(values).to(device, non_blocking=True)


def pad_ids(rows: Sequence[Sequence[int]], value: int = 0, side: PaddingSide = "right") -> Tensor:
    """Stack `rows` into a [rows, longest row] tensor, padded with `value`."""
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], True, value, side)


def create_length_mask(rows: Sequence[Sequence[int]], side: PaddingSide = "right") -> Tensor:
    """Return a mask that is True where `pad_ids(rows)` has a token and False on its padding."""
    return pad_ids([[1] * len(row) for row in rows], 0, side).bool()


def create_padded_batch(
    prompts: Sequence[Prompt],
    responses: Sequence[Sequence[int]],
    pad_id: int,
    side: PaddingSide,
    device: torch.device,
) -> dict[str, Tensor]:
    """Return forward arguments with one row for each prompt followed by its response."""
    rows = [[*prompt.ids, *response] for prompt, response in zip(prompts, responses, strict=True)]
    ids_NL = pad_ids(rows, pad_id, side)
    token_inputs = []
    for prompt, row in zip(prompts, rows, strict=True):
        left_padding = ids_NL.shape[1] - len(row) if side == "left" else 0
        right_padding = ids_NL.shape[1] - left_padding - len(prompt.ids)
        token_inputs.append(
            {
                name: pad(values, (0, 0) * (values.ndim - 2) + (left_padding, right_padding))
                for name, values in prompt.token_inputs.items()
            }
        )
    return {
        "input_ids": ids_NL.to(device),
        "attention_mask": create_length_mask(rows, side).long().to(device),
        **concatenate_inputs(token_inputs, device),
        **concatenate_inputs([prompt.image_inputs for prompt in prompts], device),
    }


def concatenate_inputs(
    inputs: Sequence[Mapping[str, Tensor]], device: torch.device
) -> dict[str, Tensor]:
    """Concatenate equally named tensors on the first axis, padding the other axes with zeros."""
    batch = {}
    for name in dict.fromkeys(name for tensors in inputs for name in tensors):
        parts = [
            tensors[name].to(device, non_blocking=True) for tensors in inputs if name in tensors
        ]
        shape = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
        batch[name] = torch.cat([_pad_to_shape(part, shape) for part in parts])
    return batch


def _pad_to_shape(values: Tensor, trailing_shape: Sequence[int]) -> Tensor:
    padding: list[int] = []
    for size, padded_size in zip(values.shape[1:], trailing_shape, strict=True):
        padding = [0, padded_size - size, *padding]  # `pad` lists the last axis first
    return pad(values, padding) if any(padding) else values
