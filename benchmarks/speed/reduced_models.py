"""Random-weight models of the current families, at a size that a CPU can time.

Each has a language model of 8 layers of width 384, a vision encoder of 6 layers of width 256, and
about 250 tokens per image. They are the tests' tiny models, enlarged.
"""

from typing import Any

from tests.support import tiny_models

_TEXT = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 8}
_TEXT |= {"vocab_size": 16384, "num_attention_heads": 6, "head_dim": 64, "sliding_window": 512}
_VISION = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 6, "depth": 6}
_VISION |= {"num_attention_heads": 4, "num_heads": 4, "num_key_value_heads": 4, "head_dim": 64}
_VISION |= {"out_hidden_size": 384, "patch_size": 16}
_SIZE = {"height": 512, "width": 512}
_TILE_SIZE = {"height": 144, "width": 144}
_TILES = {"image_grid_pinpoints": [[144, 288], [288, 144]]}
_QWEN_PIXELS = {"size": {"shortest_edge": 56 * 56, "longest_edge": 512 * 512}}
_QWEN_ROPE = {"rope_type": "default", "rope_theta": 1e4}

_OVERRIDES: dict[str, dict[str, dict[str, Any]]] = {
    "gemma3": {
        "config": {"mm_tokens_per_image": 256},
        "vision": {"image_size": 512},
        "processor": {"image_seq_length": 256},
        "image_processor": {"size": _SIZE},
    },
    "gemma4": {
        "text": {"global_head_dim": 64, "vocab_size_per_layer_input": _TEXT["vocab_size"]},
        "image_processor": {"patch_size": 16, "max_soft_tokens": 280},
    },
    "internvl": {
        "config": {"image_seq_length": 256},
        "vision": {"image_size": [512, 512], "patch_size": [16, 16]},
        "processor": {"image_seq_length": 256},
        "image_processor": {"size": _SIZE, "max_patches": 1},
    },
    "llava_onevision": {
        "config": _TILES,
        "vision": {"image_size": 144},
        "processor": {"num_image_tokens": 81},
        "image_processor": {"size": _TILE_SIZE, **_TILES},
    },
    "qwen3_5": {
        "text": {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
        | {"rope_parameters": _QWEN_ROPE | {"mrope_section": [4, 2, 2]}},
        "image_processor": _QWEN_PIXELS,
    },
    "qwen3_vl": {
        "text": {"rope_parameters": _QWEN_ROPE | {"mrope_section": [16, 8, 8]}},
        "image_processor": _QWEN_PIXELS,
    },
}
FAMILIES = tuple(_OVERRIDES)


def build_reduced_model(family: str) -> tuple[Any, Any]:
    """Return the config and the processor of `family`."""
    config, processor = tiny_models.BUILDERS[family]()
    overrides, fields = _OVERRIDES[family], config.to_dict()
    for name, sizes in (("text", _TEXT), ("vision", _VISION)):
        part = fields[f"{name}_config"]
        part |= {key: size for key, size in sizes.items() if part.get(key) is not None}
        part |= {"initializer_range": 0.02, **overrides.get(name, {})}
    text = fields["text_config"]
    text.pop("per_layer_config", None)  # derived from the number of layers
    if layer_types := text.get("layer_types"):
        text["layer_types"] = layer_types * (text["num_hidden_layers"] // len(layer_types))
    for name, part in (("processor", processor), ("image_processor", processor.image_processor)):
        vars(part).update(overrides.get(name, {}))
    return type(config).from_dict(fields | overrides.get("config", {})), processor
