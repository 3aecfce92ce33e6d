"""Load a model, its processor and an adapter. A missing or mismatched weight is an error."""

import importlib.util
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import disable_fsdp_ram_efficient_loading, patch_environment
from huggingface_hub import hf_hub_download
from huggingface_hub.dataclasses import validate_typed_dict
from huggingface_hub.errors import EntryNotFoundError, StrictDataclassError
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from adapters.errors import ModelError
from adapters.model import CHAT_TEMPLATE_KWARGS_FILE, PROCESSOR_OPTIONS_FILE, VisionLanguageModel

DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
_CPU_BFLOAT16_CAPABILITIES = ("avx512_bf16", "amx_bf16", "bf16")  # of x86 and of Arm
# With these, transformers computes the buffers that FSDP does not broadcast, even for "meta".
# It does so only on a rank that is not the first of its machine.
_FSDP_LOADING_VARIABLES = {
    "ACCELERATE_USE_FSDP": "true",
    "FSDP_CPU_RAM_EFFICIENT_LOADING": "true",
    "LOCAL_RANK": "1",
}
_UNQUANTIZED_MODULES = (
    r".*(vision_\w+|visual|projector|connector|qformer|language_projection|lm_head)"
)


def load(
    pretrained: str | Path | None,
    *,
    peft: str | Path | None = None,
    trainable: bool = False,
    dtype: str | torch.dtype | None = None,
    device: str | torch.device | None = None,
    load_in_4bit: bool = False,
    processor_options: Mapping[str, Any] | None = None,
    enable_thinking: bool | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> VisionLanguageModel:
    """Load a vision-language model from a directory or the Hub.

    Processor options and chat template variables that were saved with the model or the adapter
    apply unless an argument overrides them.

    Args:
        pretrained: A Hub id or a directory. None selects the base model of `peft`.
        peft: A Hub id or a directory of an adapter.
        trainable: Whether the adapter's weights require gradients.
        dtype: "auto", "fastest" or a floating-point type. "auto" is 16 bits on a GPU only.
        device: Defaults to this rank's GPU, or else the CPU. "meta" reads no weights, for a
            rank that receives its shards from FSDP.
        load_in_4bit: Whether to quantize the language model to NF4.
        processor_options: Options of the image processor, such as `max_pixels`.
        enable_thinking: The chat template's variable of that name. None keeps its default.
        chat_template_kwargs: Other variables of the chat template.
        **model_options: Arguments of `from_pretrained`.
    """
    disable_sharded_loading()
    if peft is not None:
        with _translate_load_errors(f"the adapter {peft}"):
            pretrained = pretrained or PeftConfig.from_pretrained(str(peft)).base_model_name_or_path
    if not pretrained:
        raise ModelError("No model is named. Set pretrained to a Hub id or a directory.")
    name = str(pretrained)
    if (Path(name) / "adapter_config.json").exists():
        raise ModelError(f"{name} is an adapter. Pass it as peft=, and its base as pretrained=.")

    sources = [source for source in (Path(name).is_dir() and name, peft and str(peft)) if source]
    options = _read_saved_options(sources, PROCESSOR_OPTIONS_FILE) | dict(processor_options or {})
    template_kwargs = _read_saved_options(sources, CHAT_TEMPLATE_KWARGS_FILE)
    template_kwargs |= _merge_template_kwargs(enable_thinking, chat_template_kwargs)
    processor = _load_processor(name, options, model_options)

    resolved_device = _resolve_device(device)
    model_options["dtype"] = _resolve_dtype(dtype, resolved_device)
    if resolved_device.type != "cpu" or load_in_4bit:
        model_options.setdefault("device_map", {"": resolved_device})
    if load_in_4bit:
        model_options["quantization_config"] = _create_4bit_config(model_options["dtype"])
    if is_meta := resolved_device.type == "meta":
        model_options["use_kernels"] = False  # `kernels` rejects that device
    with patch_environment(**_FSDP_LOADING_VARIABLES if is_meta else {}):
        base_model = _load_base_model(name, model_options)

    vlm = VisionLanguageModel(base_model, processor, options, template_kwargs)
    if peft is not None:
        with _translate_load_errors(f"the adapter {peft} onto {name}"):
            vlm.model = PeftModel.from_pretrained(
                base_model,
                str(peft),
                is_trainable=trainable,
                torch_device="cpu"
                if resolved_device.type in ("cpu", "meta")
                else str(resolved_device),
                strict_adapter_check="error",
            )
    return vlm


def disable_sharded_loading() -> None:
    """Stop transformers from sharding what it loads, as a launcher's FSDP or ZeRO-3 config asks.

    A model that is never wrapped, such as one under evaluation, would be left without weights.
    """
    unset_hf_deepspeed_config()
    disable_fsdp_ram_efficient_loading()


def load_adapter(model: Any, directory: str | Path, name: str) -> None:
    """Add a frozen adapter called `name`, such as a reference policy, to a peft model."""
    was_training = model.training
    with _translate_load_errors(f"the adapter {directory}"):
        model.load_adapter(str(directory), name, strict_adapter_check="error")
    model.train(was_training)


@contextmanager
def _translate_load_errors(description: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError, StrictDataclassError) as error:
        raise ModelError(f"Cannot load {description}: {str(error)[:600]}") from error


def _load_base_model(name: str, model_options: Mapping[str, Any]) -> Any:
    with _translate_load_errors(f"the model {name}"):
        model, loading_info = AutoModelForImageTextToText.from_pretrained(
            name, output_loading_info=True, **model_options
        )
    if missing := sorted(loading_info["missing_keys"]):
        raise ModelError(
            f"{name} lacks {len(missing)} of the model's weights, such as {missing[0]}."
        )
    for module in model.modules():
        # On some CPUs, bitsandbytes permanently repacks a layer on its first call outside
        # training, into a format that has no backward pass.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def _read_saved_options(sources: list[str], file_name: str) -> dict[str, Any]:
    """Merge the JSON objects in each source's `file_name`. Later sources override earlier ones."""
    options: dict[str, Any] = {}
    for source in sources:
        with _translate_load_errors(f"{file_name} of {source}"):
            path = Path(source) / file_name
            if not Path(source).is_dir():
                try:
                    path = Path(hf_hub_download(source, file_name))
                except EntryNotFoundError:
                    continue
            if path.exists():
                options.update(json.loads(path.read_bytes()))
    return options


def _merge_template_kwargs(enable_thinking: object, chat_template_kwargs: object) -> dict[str, Any]:
    if not isinstance(enable_thinking, bool | None):
        raise ModelError(f"enable_thinking must be True or False, got {enable_thinking!r}.")
    if not isinstance(chat_template_kwargs, Mapping | None):
        raise ModelError(f"chat_template_kwargs must be a JSON object, got {chat_template_kwargs}.")
    thinking = {} if enable_thinking is None else {"enable_thinking": enable_thinking}
    return {**(chat_template_kwargs or {}), **thinking}


def _load_processor(name: str, options: Mapping[str, Any], model_options: Mapping[str, Any]) -> Any:
    hub_options = {
        key: model_options[key] for key in ("revision", "trust_remote_code") if key in model_options
    }
    with _translate_load_errors(f"the processor of {name}"):
        processor = AutoProcessor.from_pretrained(name, **hub_options)
    if not hasattr(processor, "image_processor"):
        raise ModelError(f"{name} has no image processor, so it is not a vision-language model.")
    if options:
        # transformers ignores an unknown option, which would hide a typo.
        image_processor = processor.image_processor
        known = sorted(image_processor.valid_kwargs.__annotations__)
        if unknown := sorted(set(options) - set(known)):
            raise ModelError(
                f"{name} has no option {unknown[0]}. Its image processor takes: {', '.join(known)}."
            )
        with _translate_load_errors(f"the processor of {name} with the options {options}"):
            validate_typed_dict(image_processor.valid_kwargs, dict(options))
            settings = json.loads(image_processor.to_json_string())
            processor.image_processor = type(image_processor).from_dict(settings | dict(options))
    return processor


def _resolve_device(device: str | torch.device | None) -> torch.device:
    try:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        resolved = torch.device(device or accelerator or "cpu")
    except RuntimeError as error:
        raise ModelError(f"device={device} is not a torch device: {error}") from error
    if resolved.type != "cuda":
        return resolved
    if not torch.cuda.is_available():
        raise ModelError(f"device={device} requires a GPU, but torch finds none. Use device=cpu.")
    local_index = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
    return torch.device("cuda", local_index) if resolved.index is None else resolved


def _resolve_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype == "fastest" and device.type in ("cpu", "meta"):
        has_bfloat16 = any(map(torch.cpu.get_capabilities().get, _CPU_BFLOAT16_CAPABILITIES))
        return torch.bfloat16 if has_bfloat16 else torch.float32
    if dtype is None or dtype in ("auto", "fastest"):
        if device.type != "cuda":
            return torch.float32
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if dtype not in DTYPES:
        raise ModelError(f"dtype must be one of auto, fastest, {', '.join(DTYPES)}, got {dtype}.")
    return DTYPES[dtype]


def _create_4bit_config(dtype: torch.dtype) -> Any:
    if importlib.util.find_spec("bitsandbytes") is None:
        raise ModelError("load_in_4bit requires bitsandbytes. Run `pip install bitsandbytes`.")
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_quant_storage=dtype,  # FSDP can only shard floating-point storage
        llm_int8_skip_modules=[_UNQUANTIZED_MODULES],
    )
