"""A vision-language model together with its processor and its family."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from adapters.families import get_model_family
from adapters.inputs import Prompt
from adapters.prefix_sharing.attention import enable_packed_attention
from adapters.prompts import PromptEncoder, ask
from adapters.vision_encoder import VisionEncoder

PROCESSOR_OPTIONS_FILE = "processor_options.json"
CHAT_TEMPLATE_KWARGS_FILE = "chat_template_kwargs.json"


class VisionLanguageModel:
    """A loaded model, as `adapters.loading.load` returns it.

    Attributes:
        base_model: The transformers model.
        model: The module to call: `base_model`, or the peft model around it.
        prompter: Encodes prompts and responses for this model.
        shares_prefixes: Whether sequences about one image are computed with a common prefix.
            Otherwise each sequence is one row of a padded batch.
        placeholder_ids: The image, video and audio tokens, which are never generated.
        cuda_graphs: Whether decoding steps on a GPU are replayed as CUDA graphs.
    """

    def __init__(
        self,
        base_model: Any,
        processor: Any,
        processor_options: Mapping[str, Any] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.base_model = base_model
        self.model = base_model
        self.processor = processor
        self.processor_options = dict(processor_options or {})
        self.cuda_graphs = False
        self.family = get_model_family(base_model.config.model_type)
        self.text_config = getattr(base_model.config, "text_config", base_model.config)
        self.generation_config = self.family.get_generation_config(base_model)

        language_model = self.family.get_language_model(base_model)
        self.vision_encoder = VisionEncoder(base_model, self.family)
        self._lora_target_pattern = _create_lora_target_pattern(base_model, language_model)

        self.shares_prefixes = (
            self.text_config.model_type in self.family.language_model_types
            and enable_packed_attention(
                language_model, self.family.get_linear_attention_layers(language_model)
            )
        )

        eos = self.generation_config.eos_token_id
        eos_ids = [eos] if isinstance(eos, int) else eos or []
        self.prompter = PromptEncoder(processor, self.family, eos_ids, chat_template_kwargs)
        pad_id = processor.tokenizer.pad_token_id
        self.pad_id: int = self.prompter.end_id if pad_id is None else pad_id
        modalities = ("image", "video", "audio")
        ids = (getattr(base_model.config, f"{name}_token_id", None) for name in modalities)
        self.placeholder_ids = [token for token in ids if token is not None]

    @property
    def device(self) -> torch.device:
        """The device on which the model takes its inputs."""
        if self.is_sharded and torch.cuda.is_available():  # the shards may be offloaded
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device(self.base_model.device)

    @property
    def is_sharded(self) -> bool:
        """Whether FSDP or ZeRO-3 holds the weights, which are then complete only in `forward`."""
        uses_zero3 = hasattr(next(self.base_model.parameters(), None), "ds_id")
        return uses_zero3 or hasattr(self.base_model, "_is_fsdp_managed_module")

    def is_true_on_any_rank(self, flag: bool) -> bool:
        """Combine `flag` over the ranks that share the weights. They must all call this."""
        if not self.is_sharded:
            return flag
        count = torch.tensor(int(flag), device=self.device)
        torch.distributed.all_reduce(count)
        return bool(count)

    def create_filler_prompts(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Return a prompt with a blank image, if a sharded forward call on `prompts` needs one.

        Every rank must run the vision encoder, because the ranks gather its weights together.
        """
        if not self.is_sharded or any(prompt.image_key for prompt in prompts):
            return []
        return self.prompter.encode([ask(Image.new("RGB", (224, 224), "white"), "?")])

    def get_lora_target_pattern(self) -> str:
        """Return a `target_modules` pattern that matches the language model's linear layers."""
        return self._lora_target_pattern

    def freeze_vision(self) -> None:
        """Freeze the vision encoder and its projector, so that image features can be cached."""
        for parameter in self.vision_encoder.parameters():
            parameter.requires_grad_(False)

    def save_processor(self, directory: Path | str) -> None:
        """Save the processor and its options, so that `load` encodes prompts in the same way."""
        self.processor.save_pretrained(directory)
        for name, options in (
            (PROCESSOR_OPTIONS_FILE, self.processor_options),
            (CHAT_TEMPLATE_KWARGS_FILE, self.prompter.chat_template_kwargs),
        ):
            text = json.dumps(options, indent=2) + "\n"
            (Path(directory) / name).write_text(text, encoding="utf-8")


def _create_lora_target_pattern(base_model: Any, language_model: nn.Module) -> str:
    prefix = next(name for name, module in base_model.named_modules() if module is language_model)
    head = base_model.get_output_embeddings()
    layer_names = {
        name.rpartition(".")[2]
        for name, module in language_model.named_modules()
        if isinstance(module, nn.Linear) and module is not head
    }
    return rf"{re.escape(prefix)}\..*\.({'|'.join(sorted(layer_names))})"
