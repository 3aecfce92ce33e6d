"""Classify the trainers' flags by their effect on the weights. This module does not import torch.

A flag of transformers' `TrainingArguments` or trl's `ModelConfig` that is not listed here has no
effect in these trainers. It is hidden from `--help`, and any value but its default is rejected.
"""

RUNTIME_FLAGS = frozenset({
    "dataloader_multiprocessing_context", "dataloader_num_workers", "dataloader_persistent_workers",
    "dataloader_prefetch_factor", "logging_first_step", "logging_steps", "logging_strategy",
    "report_to", "run_name", "save_only_model", "save_steps", "save_strategy", "save_total_limit",
})  # fmt: skip
"""Flags that control only checkpointing, logging and data loader workers.

`align` and `study` exclude them from their step hashes. Moving an existing flag into or out of this
set therefore changes the directory names of finished steps.
"""

EXECUTION_FLAGS = frozenset({
    "activation_checkpointing", "activation_checkpointing_kwargs", "attn_implementation", "bf16",
    "collapse_kl", "collapse_patience", "ddp_backend", "ddp_broadcast_buffers", "ddp_bucket_cap_mb",
    "ddp_find_unused_parameters", "ddp_static_graph", "ddp_timeout", "debug", "deepspeed",
    "disable_tqdm", "fp16", "fsdp", "fsdp_config", "full_determinism", "gradient_checkpointing",
    "gradient_checkpointing_kwargs", "hub_always_push", "hub_model_id", "hub_private_repo",
    "hub_revision", "hub_strategy", "hub_token", "log_completions", "log_level",
    "log_level_replica", "log_on_each_node", "optim_target_modules", "output_dir", "project",
    "push_to_hub", "resume_from_checkpoint", "skip_memory_metrics", "tf32", "torch_compile",
    "torch_compile_backend", "torch_compile_mode", "torch_empty_cache_steps",
    "trackio_bucket_id", "trackio_space_id", "trackio_static_space_id", "use_cpu",
    # training.json records these as `seed` and `global_batch_size`.
    "gradient_accumulation_steps", "per_device_train_batch_size", "seed",
})  # fmt: skip
"""Flags that select how and where a run executes. `settings` in training.json omits them."""

OPTIMIZATION_FLAGS = (
    "adam_beta1", "adam_beta2", "adam_epsilon", "data_seed", "learning_rate", "lr_scheduler_kwargs",
    "lr_scheduler_type", "max_grad_norm", "max_steps", "neftune_noise_alpha", "num_train_epochs",
    "optim", "optim_args", "train_sampling_strategy", "warmup_steps", "weight_decay",
)  # fmt: skip
"""Flags of `TrainingArguments` that determine the weights. `settings` records them."""

VALIDATION_FLAGS = (
    "do_eval", "early_stopping_patience", "early_stopping_threshold", "eval_dataset_name",
    "eval_dataset_split", "eval_delay", "eval_max_new_tokens", "eval_on_start", "eval_steps",
    "eval_strategy", "eval_task_metrics", "greater_is_better", "load_best_model_at_end",
    "max_eval_samples", "metric_for_best_model", "per_device_eval_batch_size",
)  # fmt: skip
"""Flags that need a validation set. `settings` records them only if validation selects a model."""

OPTIONAL_SETTINGS = frozenset(
    {
        "column",
        "eval_fraction",
        "include_reference_answer",
        "kl_estimator",
        "pair_reward",
        "repetition_penalty",
        "reward_weights",
        "use_kl_loss",
    }
)
"""Flags that `settings` records only if they are not at their default, as older runs lack them."""

MODEL_FLAGS = frozenset({
    "dtype", "load_in_4bit", "lora_alpha", "lora_dropout", "lora_modules_to_save", "lora_r",
    "lora_target_modules", "lora_target_parameters", "lora_task_type", "model_name_or_path",
    "model_revision", "trust_remote_code", "use_dora", "use_peft", "use_rslora",
})  # fmt: skip
"""Flags of trl's `ModelConfig` that determine the weights. `settings` records them."""

FIXED_QUANTIZATION_FLAGS = frozenset(
    {"bnb_4bit_quant_storage", "bnb_4bit_quant_type", "load_in_8bit", "use_bnb_nested_quant"}
)
"""Unsupported flags that `settings` records: 4-bit weights are always nested NF4."""
