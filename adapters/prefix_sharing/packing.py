"""Pack sequences so that each common prefix is computed once, and nothing is padded.

The sequences about one image form a prefix tree, whose tokens are listed parents first. A token
attends only to its ancestors and keeps the position that it has in its sequence, so the outputs
equal those of separate sequences.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from adapters.inputs import PaddingSide, Prompt, concatenate_inputs, copy_to_device
from adapters.model import VisionLanguageModel
from adapters.prefix_sharing.attention import (
    PackedLayout,
    PaddedRows,
    create_attention_masks,
    get_layer_types,
    takes_boolean_mask,
)

Indices = NDArray[np.int64]

# Attention over a tree is quadratic in its size, so a larger group starts another tree.
MAX_SEQUENCES_PER_TREE = 16


def get_shared_prefix_key(vlm: VisionLanguageModel, prompt: Prompt) -> Hashable:
    """Return a key that is equal for prompts that agree up to their last image token."""
    if not prompt.image_key or vlm.family.features_depend_on_text:
        return prompt.image_key, prompt.ids
    suffix_length = prompt.ids[::-1].index(vlm.base_model.config.image_token_id)
    return prompt.image_key, prompt.ids[: len(prompt.ids) - suffix_length]


@dataclass
class _PrefixTree:
    """Sequences with one prefix key. The first nodes are the tokens of `prompt`."""

    prompt: Prompt
    node_count: int = 0
    sequences: list[tuple[Indices, Indices]] = field(default_factory=list)
    """The token ids of each sequence, and the node of each token."""

    def add_sequence(self, ids: Indices) -> Indices:
        """Add the nodes that `ids` does not share with another sequence, and return its nodes."""
        shared_nodes = max(
            (nodes[: _count_common_prefix(ids, other)] for other, nodes in self.sequences),
            key=len,
            default=ids[:0],
        )
        new_nodes = self.node_count + np.arange(len(ids) - len(shared_nodes))
        self.node_count += len(new_nodes)
        self.sequences.append((ids, np.concatenate([shared_nodes, new_nodes])))
        return self.sequences[-1][1]


class PackedBatch:
    """N sequences, each a prompt and a continuation, as T tokens in B trees of at most L nodes.

    Attributes:
        token_indices: For each sequence, the index of each of its tokens among the T.
        position_offsets: For each sequence, the position id of a text token after the prompt's
            images minus its index in the sequence.
    """

    def __init__(
        self,
        vlm: VisionLanguageModel,
        prompts: Sequence[Prompt],
        continuations: Sequence[Sequence[int]],
    ) -> None:
        self._vlm, self._device = vlm, vlm.device
        self._trees: list[_PrefixTree] = []
        open_trees: dict[Hashable, int] = {}
        locations = []
        for prompt, continuation in zip(prompts, continuations, strict=True):
            key = get_shared_prefix_key(vlm, prompt)
            index = open_trees.get(key)
            if index is None or len(self._trees[index].sequences) == MAX_SEQUENCES_PER_TREE:
                index = open_trees[key] = len(self._trees)
                self._trees.append(_PrefixTree(prompt))
            nodes = self._trees[index].add_sequence(np.array([*prompt.ids, *continuation]))
            locations.append((index, nodes))

        self._starts = [0, *accumulate(tree.node_count for tree in self._trees)]
        self._ids_T, self._depths_T = np.zeros((2, self._starts[-1]), np.int64)
        for tree, start in zip(self._trees, self._starts, strict=False):
            for ids, nodes in tree.sequences:
                self._ids_T[start + nodes] = ids
                self._depths_T[start + nodes] = np.arange(len(ids))
        self._positions_AT, tree_offsets = self._compute_positions()
        self.token_indices = [self._starts[index] + nodes for index, nodes in locations]
        self.position_offsets = [tree_offsets[index] for index, _ in locations]

    def compute_logits(self, model: Any, token_indices: ArrayLike, cache: Any = None) -> Tensor:
        """Call `model` once, and return the output of its head for each of `token_indices`."""
        vlm, device = self._vlm, self._device
        prompts = [tree.prompt for tree in self._trees]
        layout = self._create_layout()
        positions_A1T = copy_to_device(self._positions_AT[:, None], device)
        arguments = {
            "input_ids": copy_to_device(self._ids_T[None], device),
            "position_ids": positions_A1T.squeeze(0),
            "attention_mask": self._create_masks(layout),
            "packed_layout": layout,
            "logits_to_keep": copy_to_device(token_indices, device),
            "cache": cache,
            "use_cache": cache is not None,
        }
        encoder = vlm.vision_encoder
        if vlm.is_sharded or (torch.is_grad_enabled() and not encoder.is_frozen):
            images = concatenate_inputs([prompt.image_inputs for prompt in prompts], device)
            with encoder.disable_gradients_if_frozen():
                output = model(**arguments, **images)
        else:
            output = model(**arguments, **encoder.create_forward_arguments(prompts))
        logits_KV: Tensor = output.logits.squeeze(0)
        return logits_KV

    def _compute_positions(self) -> tuple[Indices, list[int]]:
        """Return the [axes, T] position ids, and the position offset of each tree."""
        positions, offsets = [], []
        for tree, start in zip(self._trees, self._starts, strict=False):
            prompt_AP = self._vlm.family.get_position_ids(self._vlm.base_model, tree.prompt).numpy()
            axis_count, prompt_length = prompt_AP.shape
            offsets.append(int(prompt_AP.max()) + 1 - prompt_length)
            text_depths = self._depths_T[start + prompt_length : start + tree.node_count]
            positions += [prompt_AP, np.tile(text_depths + offsets[-1], (axis_count, 1))]
        return np.concatenate(positions, 1), offsets

    def _create_layout(self) -> PackedLayout:
        vlm, config = self._vlm, self._vlm.text_config
        trees = self._arrange_in_rows(
            [np.arange(*span) for span in pairwise(self._starts)], "right"
        )
        layer_types = get_layer_types(config)
        sequences = None
        if "linear_attention" in layer_types:
            sequences = self._arrange_in_rows(self.token_indices, "left")
        width = trees.token_index_BL.shape[1]
        is_causal = (
            len(self._trees) == len(self.token_indices)
            and ("sliding_attention" not in layer_types or width <= config.sliding_window)
            and not vlm.family.get_bidirectional_layer_types(config)
            and takes_boolean_mask(config)
        )
        return PackedLayout(trees, sequences, is_causal)

    def _arrange_in_rows(self, rows: Sequence[Indices], padding_side: PaddingSide) -> PaddedRows:
        token_index_BL = pad_sequence([*map(torch.from_numpy, rows)], True, -1, padding_side)
        cells = np.flatnonzero(token_index_BL.numpy() >= 0)
        cell_index_T = np.zeros_like(self._ids_T)
        cell_index_T[np.concatenate(rows)] = cells
        return PaddedRows(
            *(copy_to_device(one, self._device) for one in (token_index_BL, cell_index_T))
        )

    def _create_masks(self, layout: PackedLayout) -> Any:
        vlm, device = self._vlm, self._device
        create_masks = partial(create_attention_masks, vlm.text_config, vlm.base_model.dtype)
        if layout.is_causal:  # any 4D mask stops transformers from creating a [T, T] one
            unused_111 = torch.zeros(1, 1, 1, dtype=torch.bool, device=device)
            return create_masks(unused_111, unused_111.long)

        # A token sees the earlier nodes of any one sequence that contains it. Padding sees the
        # root, because attending to nothing would give NaN.
        token_index_BL = layout.trees.token_index_BL
        width = token_index_BL.shape[1]
        contains_SL = [np.arange(width) == 0]
        sequence_BL = np.zeros(token_index_BL.shape, np.int64)
        for row, tree in enumerate(self._trees):
            for _, nodes in tree.sequences:
                sequence_BL[row, nodes] = len(contains_SL)
                contains_SL.append(np.bincount(nodes, minlength=width) > 0)
        sequence_indices = copy_to_device(sequence_BL, device)
        visible_BLL = copy_to_device(np.stack(contains_SL), device)[sequence_indices].tril_()

        def arrange_values(values_T: ArrayLike) -> Tensor:
            return copy_to_device(values_T, device)[token_index_BL] * (token_index_BL >= 0)

        def compute_distances() -> Tensor:
            depths_BL = arrange_values(self._depths_T).int()
            return depths_BL[:, :, None] - depths_BL[:, None, :]

        same_image_BLL = None
        if bidirectional_types := vlm.family.get_bidirectional_layer_types(vlm.text_config):
            is_image_BL = arrange_values(self._ids_T == vlm.base_model.config.image_token_id)
            run_BL = (~is_image_BL).cumsum(1)  # constant within a run of image tokens
            same_image_BLL = run_BL[:, :, None] == run_BL[:, None, :]
            same_image_BLL &= is_image_BL[:, :, None] & is_image_BL[:, None, :]
        return create_masks(visible_BLL, compute_distances, bidirectional_types, same_image_BLL)


def _count_common_prefix(first: Indices, second: Indices) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length
