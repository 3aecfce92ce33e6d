"""Attention over sequences that are concatenated without padding.

All other layers of the language model run on real tokens only. Softmax attention regroups the
tokens into one padded row per prefix tree, and delegates to the implementation that the model was
loaded with. Linear attention has no mask that could branch, so it gets one row per sequence.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask
from transformers.models.llama.modeling_llama import eager_attention_forward

_SUFFIX = "_packed"
_SUPPORTED_LAYER_TYPES = {"full_attention", "sliding_attention", "linear_attention"}


class PaddedRows(NamedTuple):
    """Maps T concatenated tokens to B padded rows of L columns, and back.

    Attributes:
        token_index_BL: The token in each cell, or -1 for padding.
        cell_index_T: A cell that holds each token, as an index into the flattened rows.
    """

    token_index_BL: Tensor
    cell_index_T: Tensor


class PackedLayout(NamedTuple):
    """The `packed_layout` argument of a forward call.

    Attributes:
        trees: One right-padded row per prefix tree.
        sequences: One left-padded row per sequence, if the model has linear attention.
        is_causal: Whether plain causal attention, which has the fastest kernels, replaces the mask.
    """

    trees: PaddedRows
    sequences: PaddedRows | None
    is_causal: bool


def enable_packed_attention(language_model: Any, linear_layers: Iterable[torch.nn.Module]) -> bool:
    """Let `language_model` take a `packed_layout` argument, and return whether it can.

    Calls without that argument are unchanged. Only `sdpa` and `eager` accept arbitrary masks.
    """
    config = language_model.config
    name = config._attn_implementation.removesuffix(_SUFFIX)
    if name not in ("sdpa", "eager") or not get_layer_types(config) <= _SUPPORTED_LAYER_TYPES:
        return False
    if config._attn_implementation == name:
        config._attn_implementation = name + _SUFFIX
        # Hooks, because transformers resets the `forward` of these layers in `train()`.
        for layer in linear_layers:
            layer.register_forward_pre_hook(_unpack_sequences, with_kwargs=True)
            layer.register_forward_hook(_repack_sequences, with_kwargs=True)
    return True


def get_layer_types(text_config: Any) -> set[str]:
    """Return the kinds of attention in the model's layers."""
    has_window = getattr(text_config, "sliding_window", None) is not None
    default = "sliding_attention" if has_window else "full_attention"
    return set(getattr(text_config, "layer_types", None) or [default])


def takes_boolean_mask(text_config: Any) -> bool:
    """Return whether attention is `sdpa`. `eager` adds its mask to the attention scores."""
    return bool(text_config._attn_implementation.startswith("sdpa"))


def create_attention_masks(
    text_config: Any,
    dtype: torch.dtype,
    visible_BQK: Tensor,
    compute_distances: Callable[[], Tensor],
    bidirectional_layer_types: Collection[str] = (),
    same_image_BQK: Tensor | None = None,
) -> Tensor | dict[str, Tensor | None]:
    """Return the model's `attention_mask` argument: a 4D mask, or one for each layer type.

    Args:
        text_config: The language model's configuration.
        dtype: The type of an additive mask.
        visible_BQK: The keys that each query sees under causal attention.
        compute_distances: Returns how many tokens each query follows each key, as [B, Q, K].
        bidirectional_layer_types: The layers in which the tokens of an image see each other.
        same_image_BQK: The query and key pairs that belong to one image.
    """

    def create_mask(layer_type: str) -> Tensor:
        mask_BQK = visible_BQK
        if same_image_BQK is not None and layer_type in bidirectional_layer_types:
            mask_BQK = mask_BQK | same_image_BQK
        if layer_type == "sliding_attention":
            mask_BQK = mask_BQK & (compute_distances() < text_config.sliding_window)
        if takes_boolean_mask(text_config):
            return mask_BQK[:, None]
        return (~mask_BQK[:, None]).to(dtype) * torch.finfo(dtype).min

    layer_types = get_layer_types(text_config)
    if len(layer_types) == 1:
        return create_mask(*layer_types)
    return {name: None if name == "linear_attention" else create_mask(name) for name in layer_types}


def _unpack_sequences(_layer: object, args: Any, kwargs: dict[str, Any]) -> Any:
    if (layout := kwargs.get("packed_layout")) is None:
        return None
    states_TD = kwargs["hidden_states"][0]
    token_index_NS = layout.sequences.token_index_BL.to(states_TD.device)
    # Leading zeros leave the convolution and the recurrent state at their initial values.
    states_NSD = states_TD[token_index_NS] * (token_index_NS >= 0)[..., None]
    return args, {**kwargs, "hidden_states": states_NSD}


def _repack_sequences(_layer: object, _args: Any, kwargs: dict[str, Any], output: Tensor) -> Tensor:
    if (layout := kwargs.get("packed_layout")) is None:
        return output
    cell_index_T = layout.sequences.cell_index_T.to(output.device)
    return output.flatten(0, 1).index_select(0, cell_index_T)[None]


def _compute_attention(
    delegate: Callable[..., tuple[Tensor, Tensor | None]],
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packed_layout: PackedLayout | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    if packed_layout is None:
        return delegate(module, query, key, value, attention_mask, **kwargs)
    token_index_BL, cell_index_T = packed_layout.trees
    has_padding = token_index_BL.numel() > len(cell_index_T)

    def arrange_in_rows(states_1HTD: Tensor) -> Tensor:
        states_THD = states_1HTD.squeeze(0).transpose(0, 1)
        if has_padding:
            states_THD = states_THD.index_select(0, token_index_BL.flatten().clamp(min=0))
        return states_THD.reshape(*token_index_BL.shape, *states_THD.shape[1:]).transpose(1, 2)

    rows = map(arrange_in_rows, (query, key, value))
    mask = None if packed_layout.is_causal else attention_mask
    output_BLHD, _ = delegate(module, *rows, mask, **kwargs)
    output_THD = output_BLHD.flatten(0, 1)
    return (output_THD.index_select(0, cell_index_T) if has_padding else output_THD)[None], None


for _name, _delegate, _mask in (
    ("sdpa", sdpa_attention_forward, sdpa_mask),
    ("eager", eager_attention_forward, eager_mask),
):
    AttentionInterface.register(_name + _SUFFIX, partial(_compute_attention, _delegate))
    AttentionMaskInterface.register(_name + _SUFFIX, _mask)
