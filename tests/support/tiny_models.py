"""A tiny random model of each family, with its processor, built without any download."""

import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as hf
from PIL import Image

FAMILIES = ("instructblip", "llava", "llava_next", "qwen2_vl", "smolvlm")
CURRENT_FAMILIES = ("gemma3", "gemma4", "internvl", "llava_onevision", "qwen3_5", "qwen3_vl")

WORDS = "what color is the dog cat ball on table? There is no dog in the image. yes red blue two"

# Wide initial weights, so that the output depends on the image and on every position.
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}
ALTERNATING_LAYERS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
    "initializer_range": 0.2,
}


def create_image(seed, size=(48, 32)):
    """Return an image of 4 x 4 blocks with seeded random colours."""
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST)


@functools.cache
def get_tiny_model_path(family):
    """Save a random model once per process, and return its directory. `family` is in BUILDERS."""
    directory = Path(_get_temporary_directory().name) / family
    config, processor = BUILDERS[family]()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = hf.AutoModelForImageTextToText.from_config(config)
        for weight in model.parameters():
            if weight.ndim > 1 and not weight.any():  # some projections start at zero
                torch.nn.init.normal_(weight, std=0.2)
    model.generation_config.eos_token_id = processor.tokenizer.eos_token_id
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


@functools.cache
def get_thinking_model_path():
    """Return a Qwen2-VL whose prompts open a reasoning block unless `enable_thinking` is false."""
    source = get_tiny_model_path("qwen2_vl")
    directory = shutil.copytree(source, source.with_name("thinking"))
    with (directory / "chat_template.jinja").open("a") as template:
        template.write(
            "{% if add_generation_prompt %}{{ '<think>\\n' }}"
            "{% if enable_thinking is false %}{{ '\\n</think>\\n\\n' }}{% endif %}{% endif %}"
        )
    return directory


@functools.cache
def _get_temporary_directory():
    return tempfile.TemporaryDirectory(prefix="tiny-models-")


def _build_tokenizer(eos, *special, bos=None, **named):
    """Build a byte-level tokenizer, on which any text round-trips. It prepends `bos`, if given."""
    bpe = tokenizers.ByteLevelBPETokenizer()
    reserved = ["<pad>", "<s>", eos, *special, *named.values()]
    bpe.train_from_iterator(
        [WORDS], vocab_size=340, min_frequency=1, special_tokens=reserved, show_progress=False
    )
    backend = tokenizers.Tokenizer.from_str(bpe.to_str())
    if bos:
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, backend.token_to_id(bos))]
        )
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token=bos,
        eos_token=eos,
        extra_special_tokens=named,
    )


def _create_text_config(tokenizer, model_type, **overrides):
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": tokenizer.eos_token_id}
    return {"model_type": model_type, "vocab_size": len(tokenizer), **ids, **TEXT, **overrides}


def _create_chat_template(turn, image, generation_prompt):
    """Return a chat template. `turn` formats one message, with CONTENT in place of its parts."""
    parts = (
        "{% for part in m.content %}{% if part.type == 'image' %}"
        + image
        + "{% else %}{{ part.text }}{% endif %}{% endfor %}"
    )
    turns = "{% for m in messages %}" + turn.replace("CONTENT", parts) + "{% endfor %}"
    return turns + "{% if add_generation_prompt %}" + generation_prompt + "{% endif %}"


def build_instructblip(**text):
    tokenizer = _build_tokenizer("</s>", "<image>", bos="<s>")
    side = {"height": 32, "width": 32}
    processor = hf.InstructBlipProcessor(
        hf.BlipImageProcessor(size=side), tokenizer, _build_tokenizer("</s>", bos="<s>"), 4
    )
    config = hf.InstructBlipConfig(
        vision_config=VISION,
        qformer_config={**VISION, "vocab_size": len(tokenizer), "cross_attention_frequency": 1},
        text_config=_create_text_config(tokenizer, "llama") | text,
        num_query_tokens=4,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.2,
    )
    return config, processor


def build_instructblip_t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    sizes["dropout_rate"] = 0.0
    return build_instructblip(
        model_type="t5", decoder_start_token_id=0, initializer_factor=1.8, **sizes
    )


def _build_llava_variant(classes, text, vision, **tiles):
    config_class, processor_class, image_processor_class = classes
    tokenizer = _build_tokenizer("</s>", bos="<s>", image_token="<image>")
    side = vision["image_size"]
    processor = processor_class(
        image_processor_class(
            size={"shortest_edge": side}, crop_size={"height": side, "width": side}, **tiles
        ),
        tokenizer,
        patch_size=vision["patch_size"],
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=_create_chat_template(
            "{{ m.role | upper }}: CONTENT ", "<image>\n", "ASSISTANT:"
        ),
    )
    config = config_class(
        vision_config={"model_type": "clip_vision_model", **vision},
        text_config=_create_text_config(tokenizer, "llama") | text,
        image_token_index=tokenizer.image_token_id,
        **tiles,
    )
    return config, processor


def build_llava(text=TEXT, vision=VISION):
    return _build_llava_variant(
        (hf.LlavaConfig, hf.LlavaProcessor, hf.CLIPImageProcessor), text, vision
    )


def build_bakllava():
    """Build LLaVA on Mistral, with a sliding window that is shorter than the test sequences."""
    return build_llava({"model_type": "mistral", "sliding_window": 40})


def build_llava_next():
    classes = (hf.LlavaNextConfig, hf.LlavaNextProcessor, hf.LlavaNextImageProcessor)
    return _build_llava_variant(
        classes, TEXT, VISION, image_grid_pinpoints=[[32, 64], [64, 32], [64, 64]]
    )


def build_unregistered():
    """Build a model that has no registered family, and so uses padded batches."""
    config_class = functools.partial(hf.VipLlavaConfig, vision_feature_layers=[-1, -2])
    return _build_llava_variant(
        (config_class, hf.LlavaProcessor, hf.CLIPImageProcessor), TEXT, VISION
    )


def build_llava_onevision():
    tokenizer = _build_tokenizer("<|im_end|>", image_token="<image>", video_token="<video>")
    tiles = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64]]}
    processor = hf.LlavaOnevisionProcessor(
        hf.LlavaOnevisionImageProcessor(size={"height": 32, "width": 32}, **tiles),
        tokenizer,
        hf.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=_create_chat_template(
            "{{ m.role }} CONTENT<|im_end|>", "<image>", "assistant "
        ),
    )
    config = hf.LlavaOnevisionConfig(
        vision_config={"model_type": "siglip_vision_model", "vision_use_head": False, **VISION},
        text_config=_create_text_config(tokenizer, "qwen2"),
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        **tiles,
    )
    return config, processor


def build_internvl():
    tokenizer = _build_tokenizer(
        "<|im_end|>",
        start_image_token="<img>",
        end_image_token="</img>",
        context_image_token="<IMG_CONTEXT>",
        video_token="<video>",
    )
    turn = "{{ m.role }}\nCONTENT<|im_end|>"
    processor = hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size={"height": 32, "width": 32}, max_patches=2),
        tokenizer,
        hf.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=_create_chat_template(turn, "<IMG_CONTEXT>\n", "assistant\n"),
    )
    config = hf.InternVLConfig(
        vision_config={**VISION, "image_size": [32, 32], "patch_size": [8, 8]},
        text_config=_create_text_config(tokenizer, "qwen3", head_dim=8),
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    return config, processor


def _build_qwen_variant(config_class, processor_class, text, vision, max_pixels, patch_size=14):
    start, end = "<|vision_start|>", "<|vision_end|>"
    pads = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    tokenizer = _build_tokenizer("<|im_end|>", "<|im_start|>", start, end, **pads)
    processor = processor_class(
        hf.Qwen2VLImageProcessor(min_pixels=56 * 56, max_pixels=max_pixels, patch_size=patch_size),
        tokenizer,
        hf.Qwen2VLVideoProcessor(),
        chat_template=_create_chat_template(
            "<|im_start|>{{ m.role }}\nCONTENT<|im_end|>\n",
            f"{start}<|image_pad|>{end}",
            "<|im_start|>assistant\n",
        ),
    )
    eighth = text.get("head_dim", text["hidden_size"] // text["num_attention_heads"]) // 8
    rope = {
        "rope_type": "default",
        "rope_theta": 1e4,
        "mrope_section": [2 * eighth, eighth, eighth],
    }
    text = _create_text_config(tokenizer, None, rope_parameters=rope) | text
    del text["model_type"]
    config = config_class(
        text_config=text,
        vision_config=vision,
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
        vision_start_token_id=tokenizer.convert_tokens_to_ids(start),
        vision_end_token_id=tokenizer.convert_tokens_to_ids(end),
    )
    return config, processor


def build_qwen2_vl(text=TEXT, vision=None, max_pixels=112 * 112):
    small = {"depth": 2, "embed_dim": 16, "num_heads": 2, "initializer_range": 0.2}
    vision = {**(small if vision is None else vision), "hidden_size": text["hidden_size"]}
    return _build_qwen_variant(hf.Qwen2VLConfig, hf.Qwen2VLProcessor, text, vision, max_pixels)


def build_qwen2_5_vl():
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "fullatt_block_indexes": [1], "initializer_range": 0.2}
    return _build_qwen_variant(hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, TEXT, vision, 112 * 112)


def build_qwen3_vl(text=None, vision=None, max_pixels=128 * 128):
    text = text or {**TEXT, "head_dim": 8}
    small = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2}
    small |= {"deepstack_visual_indexes": [0, 1], "initializer_range": 0.2}
    vision = {**(vision or small), "out_hidden_size": text["hidden_size"]}
    return _build_qwen_variant(hf.Qwen3VLConfig, hf.Qwen3VLProcessor, text, vision, max_pixels, 16)


def build_qwen3_5():
    linear = {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    linear |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    text = {**TEXT, **linear, "head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
    text["rope_parameters"] = {
        "rope_type": "default",
        "rope_theta": 1e4,
        "mrope_section": [2, 1, 1],
    }
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 32, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "initializer_range": 0.2}
    return _build_qwen_variant(hf.Qwen3_5Config, hf.Qwen3VLProcessor, text, vision, 128 * 128, 16)


def build_smolvlm(config_class=hf.Idefics3Config):
    tokenizer = _build_tokenizer(
        "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"
    )
    tokenizer.add_tokens([f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)], True)
    processor = hf.Idefics3Processor(
        hf.Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32}),
        tokenizer,
        image_seq_len=4,
        chat_template=_create_chat_template(
            "{{ m.role | capitalize }}: CONTENT<end_of_utterance>\n", "<image>", "Assistant:"
        ),
    )
    config = config_class(
        vision_config=VISION,
        text_config=_create_text_config(tokenizer, "llama"),
        image_token_id=processor.image_token_id,
        scale_factor=2,
        pad_token_id=0,
    )
    return config, processor


def build_smolvlm2():
    return build_smolvlm(hf.SmolVLMConfig)


def build_gemma3():
    """Build Gemma 3 with a sliding window that is shorter than the test sequences."""
    image_tokens = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<soft>"}
    tokenizer = _build_tokenizer("<eos>", "<end_of_turn>", bos="<s>", **image_tokens)
    turn = "{{ bos_token if loop.first }}{{ m.role }}\nCONTENT<end_of_turn>\n"
    processor = hf.Gemma3Processor(
        hf.Gemma3ImageProcessor(size={"height": 32, "width": 32}),
        tokenizer,
        chat_template=_create_chat_template(turn, "<boi>", "assistant\n"),
        image_seq_length=4,
    )
    config = hf.Gemma3Config(
        text_config=_create_text_config(tokenizer, "gemma3_text", head_dim=8, **ALTERNATING_LAYERS),
        vision_config=VISION,
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
        tie_word_embeddings=False,
    )
    return config, processor


def build_gemma4():
    """Build Gemma 4 with bidirectional images, shared keys and values, and capped logits."""
    image_tokens = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<soft>"}
    audio_tokens = {"boa_token": "<boa>", "eoa_token": "<eoa>", "audio_token": "<audio>"}
    tokenizer = _build_tokenizer("<eos>", "<|video|>", bos="<s>", **image_tokens, **audio_tokens)
    turn = "{{ bos_token if loop.first }}{{ m.role }}\nCONTENT<eos>\n"
    processor = hf.Gemma4Processor(
        hf.Gemma4AudioFeatureExtractor(),
        hf.Gemma4ImageProcessor(patch_size=2, max_soft_tokens=70),
        tokenizer,
        hf.Gemma4VideoProcessor(),
        chat_template=_create_chat_template(turn, "<soft>", "assistant\n"),
    )
    text = {"head_dim": 8, "global_head_dim": 16, "sliding_window": 24}
    text |= {"num_hidden_layers": 4, "layer_types": ALTERNATING_LAYERS["layer_types"] * 2}
    text |= {"hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": len(tokenizer)}
    text |= {"num_kv_shared_layers": 2, "final_logit_softcapping": 3.0}
    config = hf.Gemma4Config(
        text_config=_create_text_config(
            tokenizer, "gemma4_text", use_bidirectional_attention="vision", **text
        ),
        vision_config={**VISION, "patch_size": 2, "head_dim": 8, "num_key_value_heads": 2}
        | {"position_embedding_size": 128},
        image_token_id=tokenizer.image_token_id,
        video_token_id=processor.video_token_id,
        audio_token_id=tokenizer.audio_token_id,
        tie_word_embeddings=False,
    )
    return config, processor


BUILDERS = {
    build.__name__.removeprefix("build_"): build
    for build in (
        *(build_instructblip, build_llava, build_llava_next, build_qwen2_vl, build_smolvlm),
        *(
            build_instructblip_t5,
            build_bakllava,
            build_qwen2_5_vl,
            build_smolvlm2,
            build_gemma3,
            build_qwen3_vl,
        ),
        *(build_qwen3_5, build_gemma4, build_internvl, build_llava_onevision, build_unregistered),
    )
}
