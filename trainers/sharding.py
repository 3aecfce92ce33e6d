"""Distribute and gather sharded weights without a copy of the complete model on each rank."""

import os
from typing import Any

from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from accelerate.utils import is_peft_model, parse_flag_from_env
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

from trainers.config import TrainingConfig


def select_loading_device(config: TrainingConfig) -> Any:
    """Return the device onto which this rank loads the policy, before any sharding.

    Under FSDP2 only rank 0 opens the weights. The others build the model on the meta device, and
    receive their shards from rank 0 one tensor at a time. On the CPU, weights that keep their
    stored data type are memory-mapped, not copied.
    """
    if config.load_in_4bit or not (_uses_fsdp(config) or config.deepspeed_plugin):
        return config.device
    return "meta" if _broadcasts_weights(config) and config.process_index else "cpu"


def configure_fsdp(accelerator: Any, config: TrainingConfig) -> bool:
    """Match `accelerator` to `select_loading_device`, and return whether it uses FSDP."""
    state = accelerator.state
    if _uses_fsdp(config) and state.distributed_type == DistributedType.MULTI_CPU:
        # torch shards on CPUs too, but accelerate would silently use DDP there.
        state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
        state.fsdp_plugin = FullyShardedDataParallelPlugin(**config.fsdp_plugin_args or {})
        if state.mixed_precision != "no":
            state.fsdp_plugin.set_mixed_precision(state.mixed_precision)
    if state.distributed_type != DistributedType.FSDP:
        return False
    state.fsdp_plugin.cpu_ram_efficient_loading = _broadcasts_weights(config)
    return True


def merge_tied_embeddings(model: Any) -> None:
    """Replace each embedding layer that shares the input embeddings' weight with that module.

    accelerate puts only that module into an FSDP group, and a weight cannot be in two groups. T5's
    encoder and decoder each have such a layer.
    """
    embeddings = model.get_input_embeddings()
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is type(embeddings) and child.weight is embeddings.weight:
                setattr(parent, name, embeddings)


def gather_trained_weights(model: Any) -> dict[str, Any]:
    """Return an FSDP model's adapter, or else all its weights, on rank 0.

    Every rank must call this. The others get an empty dict.
    """
    options = StateDictOptions(
        full_state_dict=True, cpu_offload=True, ignore_frozen_params=is_peft_model(model)
    )
    return get_model_state_dict(model, options=options)


def _uses_fsdp(config: TrainingConfig) -> bool:
    return bool(config.fsdp or parse_flag_from_env("ACCELERATE_USE_FSDP"))


def _broadcasts_weights(config: TrainingConfig) -> bool:
    version = (config.fsdp_plugin_args or {}).get("fsdp_version") or os.environ.get("FSDP_VERSION")
    return _uses_fsdp(config) and str(version) == "2" and not config.load_in_4bit
