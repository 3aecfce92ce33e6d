"""Load, save and restore the policy (the model being trained), and evaluate its reference."""

import logging
import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import is_peft_model
from peft import LoraConfig, get_peft_model
from peft.utils import CONFIG_NAME
from torch import Tensor
from transformers import set_seed
from trl import get_peft_config
from trl.trainer.utils import use_adapter

from adapters.eval_mode import use_eval_mode
from adapters.inputs import Prompt
from adapters.likelihood import Responses, response_logprobs
from adapters.loading import load, load_adapter
from adapters.model import VisionLanguageModel
from faithful_core.errors import UserError
from trainers.checkpoints import translate_checkpoint_errors
from trainers.config import TrainingConfig
from trainers.sharding import select_loading_device

_POLICY_ADAPTER = "default"
_REFERENCE_ADAPTER = "starting"  # DeepSpeed and FSDP checkpoints have this in parameter names.
_DTYPE_BY_MIXED_PRECISION = {"bf16": "bfloat16", "fp16": "float16"}

logger = logging.getLogger(__name__)


def load_policy(config: TrainingConfig, checkpoint: Path | None = None) -> VisionLanguageModel:
    """Load the model with a trainable LoRA adapter, or with a trainable language model.

    The adapter has the layers of the one in `checkpoint`, whose weights are restored later.
    """
    dtype = config.dtype
    if dtype is None and not config.use_peft:
        dtype = "float32"  # A small update would be lost to rounding in a 16-bit weight.
    vlm = _load_model(config, dtype, select_loading_device(config))
    if not config.use_peft:
        vlm.model.requires_grad_(True)
        vlm.freeze_vision()
    elif config.peft is None:
        lora_config = get_peft_config(config)
        if checkpoint and (checkpoint / CONFIG_NAME).exists():
            with translate_checkpoint_errors("resume from", checkpoint):
                saved_config = LoraConfig.from_pretrained(str(checkpoint))
            lora_config.target_modules = saved_config.target_modules
            lora_config.exclude_modules = saved_config.exclude_modules
        elif lora_config.target_modules in (None, "all-linear"):
            # peft's own "all-linear" would also adapt the vision encoder.
            lora_config.target_modules = vlm.get_lora_target_pattern()
        elif not isinstance(lora_config.target_modules, str):
            lora_config.exclude_modules = _create_vision_pattern(vlm)
            _check_lora_targets(vlm, lora_config)
        set_seed(config.seed)
        try:
            vlm.model = get_peft_model(vlm.base_model, lora_config, revision=config.model_revision)
        except ValueError as error:
            raise UserError(f"Cannot add LoRA to {config.model_name_or_path}: {error}") from error
        if not vlm.vision_encoder.is_frozen:
            logger.warning("The vision encoder is trained too, so image features are not cached.")
    return vlm


def save_policy(vlm: VisionLanguageModel, directory: Path, state_dict: Any = None) -> None:
    """Save the processor and the trained adapter or model, but no reference adapter."""
    options = {"selected_adapters": [_POLICY_ADAPTER]} if is_peft_model(vlm.model) else {}
    vlm.save_processor(directory)
    vlm.model.save_pretrained(directory, state_dict=state_dict, **options)


def restore_policy(vlm: VisionLanguageModel, checkpoint: str) -> None:
    """Load the trained weights from `checkpoint`. A missing weight is an error."""
    if is_peft_model(vlm.model):
        vlm.model.load_adapter(
            checkpoint, _POLICY_ADAPTER, is_trainable=True, strict_adapter_check="error"
        )
    else:
        saved = load(checkpoint, dtype=vlm.base_model.dtype, device="cpu")
        vlm.base_model.load_state_dict(saved.base_model.state_dict())


def _create_vision_pattern(vlm: VisionLanguageModel) -> str:
    """Return a pattern that matches the modules of the vision encoder and its projector."""
    vision_parameters = set(vlm.vision_encoder.parameters())
    roots: list[str] = []
    for name, module in vlm.base_model.named_modules():
        parameters = set(module.parameters())
        is_nested = any(name.startswith(f"{root}.") for root in roots)
        if parameters and parameters <= vision_parameters and not is_nested:
            roots.append(name)
    return rf"({'|'.join(map(re.escape, roots))})(\..*)?"


def _check_lora_targets(vlm: VisionLanguageModel, lora_config: Any) -> None:
    """Raise `UserError` for a name in `target_modules` that the language model does not have."""
    paths = [
        f".{name}"
        for name, _ in vlm.base_model.named_modules()
        if not re.fullmatch(lora_config.exclude_modules, name)
    ]
    for target in sorted(lora_config.target_modules):
        if not any(path.endswith(f".{target}") for path in paths):
            raise UserError(
                f"--lora_target_modules: the language model has no module {target}. To adapt the "
                "vision encoder, pass one regular expression that matches complete module paths."
            )


def _load_model(config: TrainingConfig, dtype: str | None, device: Any) -> VisionLanguageModel:
    name = config.model_name_or_path
    if name and Path(name).expanduser().is_dir():
        # The adapter records this path, and must load from any working directory.
        name = str(Path(name).expanduser().resolve())
    if dtype is None and not config.use_cpu:
        dtype = _DTYPE_BY_MIXED_PRECISION.get(config.mixed_precision, "float32")
    model_options = {
        "revision": config.model_revision,
        "attn_implementation": config.attn_implementation,
        "trust_remote_code": config.trust_remote_code,
    }
    assert not isinstance(config.processor_options, str)
    assert not isinstance(config.chat_template_kwargs, str)
    vlm = load(
        name,
        peft=config.peft,
        trainable=True,
        dtype=dtype,
        device=device,
        load_in_4bit=config.load_in_4bit,
        processor_options=config.processor_options,
        enable_thinking=config.enable_thinking,
        chat_template_kwargs=config.chat_template_kwargs,
        **{option: value for option, value in model_options.items() if value},
    )
    if config.peft and not config.use_peft:
        vlm.model = vlm.model.merge_and_unload()
    return vlm


class ReferencePolicy:
    """The policy before training: the base model, with the `--peft` adapter if there is one.

    With LoRA it shares the policy's base weights. Full fine-tuning overwrites those, so it loads a
    second model.
    """

    def __init__(self, vlm: VisionLanguageModel, config: TrainingConfig) -> None:
        self._vlm = vlm
        self._adapter_name = None
        if not config.use_peft:
            self._vlm = _load_model(config, config.dtype, config.device)
            self._vlm.model.requires_grad_(False)
        elif config.peft:
            self._adapter_name = _REFERENCE_ADAPTER
            load_adapter(vlm.model, config.peft, _REFERENCE_ADAPTER)

    def compute_logprobs(
        self,
        prompts: Sequence[Prompt],
        responses: Responses,
        wrapped_model: Any,
        temperature: float = 1,
    ) -> Tensor:
        """Return the reference's token log-probabilities. See `compute_inference_logprobs`."""
        model = self._vlm.model
        requires_grad = {name: weight.requires_grad for name, weight in model.named_parameters()}
        with use_adapter(model, self._adapter_name) if is_peft_model(model) else nullcontext():
            # Switching adapters changes `requires_grad`. FSDP takes the dtype of its gradients from
            # the weights that are trainable in its first forward pass, which this may be.
            for name, weight in model.named_parameters():
                weight.requires_grad_(requires_grad[name])
            return compute_inference_logprobs(
                self._vlm, prompts, responses, wrapped_model, temperature
            )


@torch.no_grad()
def compute_inference_logprobs(
    vlm: VisionLanguageModel,
    prompts: Sequence[Prompt],
    responses: Responses,
    wrapped_model: Any,
    temperature: float,
) -> Tensor:
    """Return `[responses, tokens]` log-probabilities, padded with 0, without gradients or dropout.

    `wrapped_model` is used only if the weights are sharded: DDP would expect a backward pass.
    """
    with use_eval_mode(vlm.model):
        model = wrapped_model if vlm.is_sharded else None
        return response_logprobs(vlm, prompts, responses, model=model, temperature=temperature)[0]
