"""Everything that differs between model families. A family is one subclass of `ModelFamily`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutputWithPooling

from adapters.inputs import Prompt, concatenate_inputs

_FAMILIES: dict[str, type["ModelFamily"]] = {}


def get_model_family(model_type: str) -> "ModelFamily":
    """Return the family that lists `model_type`, or the generic `ModelFamily` if none does."""
    return _FAMILIES.get(model_type, ModelFamily)()


class ModelFamily:
    """A transformers image-text-to-text model with a chat template.

    Defining a subclass registers it for its `model_types`. A family holds no state, so that data
    loader workers can receive it without the model.
    """

    model_types: ClassVar[tuple[str, ...]] = ()
    """The values of `config.model_type` that belong to this family."""
    language_model_types: ClassVar[tuple[str, ...]] = ()
    """The values of `text_config.model_type` with which the family supports prefix sharing.

    Prefix sharing requires that image features replace the image tokens of a causal language
    model, and that nothing but `final_logit_softcapping` changes the output of its head.
    """
    uses_chat_template: ClassVar[bool] = True
    features_depend_on_text: ClassVar[bool] = False
    """Whether two questions about one image have different image features."""
    concatenates_features: ClassVar[bool] = False
    """Whether `forward` takes image features as one tensor, and not as one per image."""

    def __init_subclass__(cls) -> None:
        _FAMILIES.update(dict.fromkeys(cls.model_types, cls))

    def get_language_model(self, model: Any) -> nn.Module:
        """Return the submodule that LoRA adapts. Its siblings form the vision encoder."""
        language_model: nn.Module = model.get_decoder()
        return language_model

    def get_generation_config(self, model: Any) -> Any:
        """Return the checkpoint's generation defaults, such as its end tokens."""
        return model.generation_config

    def format_prompt(
        self,
        processor: Any,
        messages: Sequence[Mapping[str, Any]],
        images: list[Image.Image],
        chat_template_kwargs: Mapping[str, Any],
    ) -> tuple[str, list[Image.Image]]:
        """Return the text and the images that the processor receives for `messages`."""
        text = processor.apply_chat_template(
            messages, add_generation_prompt=True, **chat_template_kwargs
        )
        return text, images

    def split_processor_outputs(
        self, outputs: Mapping[str, Tensor], ids_1L: Tensor
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Split `outputs` into `Prompt.token_inputs` and `Prompt.image_inputs`."""
        token_inputs = {
            name: values
            for name, values in outputs.items()
            if values.shape[:2] == ids_1L.shape and not name.startswith(("pixel_", "image_"))
        }
        return token_inputs, {name: outputs[name] for name in outputs if name not in token_inputs}

    def get_position_ids(self, model: Any, prompt: Prompt) -> Tensor:
        """Return the [axes, tokens] position ids of `prompt`."""
        return torch.arange(len(prompt.ids))[None]

    def get_bidirectional_layer_types(self, text_config: Any) -> tuple[str, ...]:
        """Return the layer types in which the tokens of an image all attend to each other."""
        return ()

    def get_linear_attention_layers(self, language_model: nn.Module) -> list[nn.Module]:
        """Return the modules that mix tokens through a recurrent state."""
        return []

    def select_encoder_inputs(self, prompt: Prompt) -> Mapping[str, Tensor]:
        """Return the inputs that determine the result of `encode_images`."""
        return prompt.image_inputs

    def encode_images(
        self, model: Any, inputs: Mapping[str, Tensor], token_counts: Sequence[int]
    ) -> Sequence[Tensor]:
        """Run the vision encoder on the batched `inputs`, and return one tensor per prompt.

        The result depends on the images alone, and is cached. `token_counts` holds each prompt's
        number of image tokens.
        """
        features = model.get_image_features(**inputs, return_dict=True).pooler_output
        return torch.cat(list(features)).split(token_counts)  # type: ignore[no-untyped-call, no-any-return]

    def compute_features(
        self, model: Any, prompts: Sequence[Prompt], encoded_images: list[Tensor]
    ) -> list[Tensor]:
        """Turn the results of `encode_images` into one row for each image token of each prompt."""
        return encoded_images

    def create_feature_arguments(self, model: Any, features: list[Tensor]) -> dict[str, Any]:
        """Return the forward arguments that replace pixel values. `features` may be empty."""
        if not features:
            return {}
        rows = torch.cat(features) if self.concatenates_features else features
        return {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=rows)}}


class Llava(ModelFamily):
    """LLaVA-1.5, BakLLaVA, LLaVA-NeXT and LLaVA-OneVision."""

    model_types = ("llava", "llava_next", "llava_onevision")
    language_model_types = ("llama", "mistral", "qwen2")


class SmolVlm(ModelFamily):
    """SmolVLM and Idefics3."""

    model_types = ("idefics3", "smolvlm")
    language_model_types = ("llama", "mistral", "qwen2")


class InternVl(ModelFamily):
    """InternVL3 and InternVL3.5, in transformers' format."""

    model_types = ("internvl",)
    language_model_types = ("qwen2", "qwen3")
    concatenates_features = True


class Gemma3(ModelFamily):
    """Gemma 3, in which an image's tokens attend to each other in every layer."""

    model_types = ("gemma3",)
    language_model_types = ("gemma3_text",)
    concatenates_features = True

    def get_bidirectional_layer_types(self, text_config: Any) -> tuple[str, ...]:
        return ("full_attention", "sliding_attention")


class Gemma4(ModelFamily):
    """Gemma 4, whose larger models let an image's tokens attend to each other in sliding layers."""

    model_types = ("gemma4",)
    language_model_types = ("gemma4_text",)

    def get_bidirectional_layer_types(self, text_config: Any) -> tuple[str, ...]:
        return ("sliding_attention",) if text_config.use_bidirectional_attention == "vision" else ()


class Qwen2Vl(ModelFamily):
    """Qwen2-VL and Qwen2.5-VL, whose positions have three axes: time, height and width."""

    model_types: ClassVar[tuple[str, ...]] = ("qwen2_vl", "qwen2_5_vl")
    language_model_types: ClassVar[tuple[str, ...]] = ("qwen2_vl_text", "qwen2_5_vl_text")

    def get_position_ids(self, model: Any, prompt: Prompt) -> Tensor:
        ids_1L = torch.tensor([prompt.ids])
        positions_A1L: Tensor = model.base_model.get_rope_index(
            ids_1L,
            mm_token_type_ids=(ids_1L == model.config.image_token_id).int(),
            image_grid_thw=prompt.image_inputs.get("image_grid_thw"),
        )[0]
        return positions_A1L[:, 0]


class Qwen3Vl(Qwen2Vl):
    """Qwen3-VL, which also adds DeepStack features to the outputs of its first decoder layers.

    A row of features is the token's embedding followed by its DeepStack features.
    """

    model_types = ("qwen3_vl",)
    language_model_types = ("qwen3_vl_text",)

    def encode_images(
        self, model: Any, inputs: Mapping[str, Tensor], token_counts: Sequence[int]
    ) -> Sequence[Tensor]:
        outputs = model.get_image_features(**inputs, return_dict=True)
        levels = [outputs.pooler_output, *outputs.deepstack_features]
        return torch.cat([torch.cat(level) for level in levels], 1).split(token_counts)  # type: ignore[no-untyped-call, no-any-return]

    def create_feature_arguments(self, model: Any, features: list[Tensor]) -> dict[str, Any]:
        from transformers.models.qwen3_vl.modeling_qwen3_vl import (
            BaseModelOutputWithDeepstackFeatures,
        )

        if not features:
            return {}
        embeddings, *levels = torch.split(
            torch.cat(features), model.config.text_config.hidden_size, 1
        )
        outputs = BaseModelOutputWithDeepstackFeatures(
            pooler_output=[embeddings], deepstack_features=[[level] for level in levels]
        )
        return {"mm_encoder_outputs": {"image": outputs}}


class Qwen35(Qwen2Vl):
    """Qwen3.5, in which most layers use linear attention."""

    model_types = ("qwen3_5",)
    language_model_types = ("qwen3_5_text",)

    def get_linear_attention_layers(self, language_model: nn.Module) -> list[nn.Module]:
        modules = language_model.named_modules()
        return [module for name, module in modules if name.endswith(".linear_attn")]


class InstructBlip(ModelFamily):
    """InstructBLIP, whose Q-Former reads the question together with the image.

    It contains a complete causal or encoder-decoder language model, and takes exactly one image.
    """

    model_types = ("instructblip",)
    language_model_types = ("llama", "mistral", "qwen2")
    uses_chat_template = False
    features_depend_on_text = True

    _MAX_QFORMER_TOKENS = 512
    _QFORMER_INPUTS = ("qformer_input_ids", "qformer_attention_mask")

    def get_language_model(self, model: Any) -> nn.Module:
        language_model: nn.Module = model.language_model
        return language_model

    def get_generation_config(self, model: Any) -> Any:
        return model.language_model.generation_config

    def format_prompt(
        self,
        processor: Any,
        messages: Sequence[Mapping[str, Any]],
        images: list[Image.Image],
        chat_template_kwargs: Mapping[str, Any],
    ) -> tuple[str, list[Image.Image]]:
        parts = (part for message in messages for part in message["content"])
        text = "\n".join(part["text"] for part in parts if part["type"] == "text")
        return text, images[:1] or [Image.new("RGB", (224, 224), "white")]

    def split_processor_outputs(
        self, outputs: Mapping[str, Tensor], ids_1L: Tensor
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        truncated = {
            name: outputs[name][:, : self._MAX_QFORMER_TOKENS] for name in self._QFORMER_INPUTS
        }
        return {}, {**outputs, **truncated}

    def select_encoder_inputs(self, prompt: Prompt) -> Mapping[str, Tensor]:
        return {"pixel_values": prompt.image_inputs["pixel_values"]}

    def encode_images(
        self, model: Any, inputs: Mapping[str, Tensor], token_counts: Sequence[int]
    ) -> Sequence[Tensor]:
        return list(model.vision_model(inputs["pixel_values"]).last_hidden_state)

    def compute_features(
        self, model: Any, prompts: Sequence[Prompt], encoded_images: list[Tensor]
    ) -> list[Tensor]:
        questions = concatenate_inputs(
            [{name: one.image_inputs[name] for name in self._QFORMER_INPUTS} for one in prompts],
            model.device,
        )
        queries_NQD = model.query_tokens.expand(len(prompts), -1, -1)
        query_count = queries_NQD.shape[1]
        mask_NL = nn.functional.pad(questions["qformer_attention_mask"], (query_count, 0), value=1)
        outputs = model.qformer(
            input_ids=questions["qformer_input_ids"],
            attention_mask=mask_NL,
            query_embeds=queries_NQD,
            encoder_hidden_states=torch.stack(encoded_images),
        )
        return list(model.language_projection(outputs.last_hidden_state[:, :query_count]))

    def create_feature_arguments(self, model: Any, features: list[Tensor]) -> dict[str, Any]:
        from transformers.models.instructblip.modeling_instructblip import (
            BaseModelOutputWithVisionQformerOutputs,
        )

        rows = torch.cat(features) if features else torch.empty(0, device=model.device)
        outputs = BaseModelOutputWithVisionQformerOutputs(pooler_output=rows)
        return {
            "pixel_values": None,
            "qformer_input_ids": None,
            "mm_encoder_outputs": {"image": outputs},
        }
