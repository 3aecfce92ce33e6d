"""The flags of every trainer: transformers' `TrainingArguments`, trl's `ModelConfig`, and ours."""

import json
import os
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, ClassVar

import torch
from transformers import TrainingArguments
from trl import ModelConfig

from faithful_core.errors import UserError
from lmms_eval_tasks.registry import list_benchmarks
from trainers.flags import (
    EXECUTION_FLAGS,
    FIXED_QUANTIZATION_FLAGS,
    MODEL_FLAGS,
    OPTIMIZATION_FLAGS,
    OPTIONAL_SETTINGS,
    RUNTIME_FLAGS,
    VALIDATION_FLAGS,
)

_INHERITED_FLAGS = frozenset(
    flag.name for flag in (*fields(TrainingArguments), *fields(ModelConfig))
)
UNSUPPORTED_FLAGS = _INHERITED_FLAGS.difference(
    MODEL_FLAGS, RUNTIME_FLAGS, EXECUTION_FLAGS, OPTIMIZATION_FLAGS, VALIDATION_FLAGS
)

_JSON_FLAGS = {
    "processor_options": '{"max_pixels": 200704}',
    "chat_template_kwargs": '{"reasoning_effort": "low"}',
}
"""Flags that take a JSON object, each with an example."""
_GPU_DATALOADER_WORKERS = 4
_METRIC_DRIVEN_SCHEDULERS = ("reduce_lr_on_plateau", "greedy")
_PREREQUISITES = {
    "early_stopping_threshold": "early_stopping_patience",
    "eval_dataset_split": "eval_dataset_name",
    "greater_is_better": "metric_for_best_model",
}
"""Flags that have no effect unless another flag is set."""


def define_flag(default: Any, description: str, **argparse_options: Any) -> Any:
    """Return a dataclass field that `HfArgumentParser` turns into a flag."""
    return field(default=default, metadata={"help": description, **argparse_options})


@dataclass
class TrainingConfig(ModelConfig, TrainingArguments):  # type: ignore[misc]
    """The flags that all trainers share. An invalid or unsupported value raises `UserError`."""

    _VALID_DICT_FIELDS: ClassVar = [*TrainingArguments._VALID_DICT_FIELDS, "processor_options"]
    DEFAULT_BEST_METRIC: ClassVar[str] = "loss"

    dataset_name: str | None = define_flag(
        None, "Training data (required): a task name, a Hub dataset id, a file or a directory."
    )
    dataset_train_split: str = define_flag(
        "train", "Split to train on, if --dataset_name is a Hub dataset or a directory."
    )
    column: list[str] | None = define_flag(  # noqa: RUF009  (it returns a dataclass field)
        None,
        "OURS=THEIRS: read our column OURS from the column THEIRS of a file or a Hub dataset. Can "
        "be repeated.",
        action="extend",
    )
    task: str | None = define_flag(
        None, "Task whose prompt wraps each question, or 'none'. If unset, the data selects it."
    )
    clean_ratio: float | None = define_flag(
        None, "Maximum number of clean rows per conflict row. If unset, all are kept."
    )
    clean_weight: float = define_flag(
        1.0, "Loss weight of clean rows. Raise it to reduce over-refusal."
    )
    max_samples: int | None = define_flag(
        None, "Maximum number of rows to train on. They are sampled with --data_seed."
    )
    rows_per_image: int = define_flag(
        2, "Number of rows of one image that are shuffled as a group, to share its encoding."
    )

    eval_dataset_name: str | None = define_flag(
        None, "Validation data: a task name, a Hub dataset id, a file or a directory."
    )
    eval_dataset_split: str | None = define_flag(
        None, "Split of --eval_dataset_name. If unset: test for a task, and otherwise validation."
    )
    eval_fraction: float | None = define_flag(
        None, "Fraction of the training rows to hold out for validation, split by image."
    )
    max_eval_samples: int | None = define_flag(
        None, "Number of validation rows to use, rounded up to complete images. If unset, all."
    )
    eval_strategy: str | None = define_flag(
        None,
        "When to validate. If unset: steps with --eval_steps, and otherwise each epoch.",
        choices=("no", "steps", "epoch"),
    )
    do_eval: bool = define_flag(False, "Validate. A validation set implies this flag.")
    eval_task_metrics: bool = define_flag(
        True, "Generate and judge a response to each validation row, and log the task's metrics."
    )
    eval_max_new_tokens: int | None = define_flag(
        None, "Maximum number of answer tokens in validation. If unset, the task's limit."
    )
    metric_for_best_model: str | None = define_flag(
        None,
        "Validation metric that selects the best checkpoint, such as pair_accuracy. If unset: "
        "loss, or reward in reinforcement learning.",
    )
    greater_is_better: bool | None = define_flag(
        None, "Whether a higher --metric_for_best_model is better. If unset, the metric decides."
    )
    load_best_model_at_end: bool = define_flag(
        False, "Save the weights of the best checkpoint, not the last weights, as the result."
    )
    early_stopping_patience: int | None = define_flag(
        None, "Stop after this many consecutive validations without an improvement."
    )
    early_stopping_threshold: float = define_flag(
        0.0, "Gain over the best earlier validation that an improvement must exceed."
    )

    model_name_or_path: str | None = define_flag(
        None, "Model to train: a Hub id or a directory. Required unless --peft is given."
    )
    peft: str | None = define_flag(
        None, "Adapter to continue training. Its own LoRA settings replace the --lora_* flags."
    )
    use_peft: bool = define_flag(
        True, "Train a LoRA adapter. If false, train every weight of the language model."
    )
    lora_r: int = define_flag(16, "Rank of the LoRA matrices.")
    lora_alpha: int = define_flag(32, "LoRA scale: updates are multiplied by lora_alpha / lora_r.")
    lora_dropout: float = define_flag(
        0.0, "Dropout probability of the LoRA layers in SFT. Other trainers disable dropout."
    )
    lora_task_type: str | None = define_flag(
        None, "Task type to record in the LoRA config. No supported model family needs one."
    )
    dtype: str | None = define_flag(
        None, "Data type of the weights. If unset: 16 bits for LoRA on a GPU, otherwise float32."
    )
    trust_remote_code: bool = define_flag(False, "Allow code from the model's repository to run.")
    processor_options: dict[str, Any] | str | None = field(
        default=None,
        metadata={"help": "Image processor options, as a JSON object. Saved with the output."},
    )
    enable_thinking: bool | None = define_flag(
        None,
        "Whether the chat template lets the model reason before it answers. Saved with the output. "
        "If unset, the value saved with --peft applies, or else the template's default.",
        nargs="?",
        const=True,
    )
    chat_template_kwargs: dict[str, Any] | str | None = field(
        default=None,
        metadata={"help": "Chat template variables, as a JSON object. Saved with the output."},
    )

    output_dir: str | None = define_flag(
        None, "Directory for the weights, checkpoints and logs (required)."
    )
    num_train_epochs: float = define_flag(1.0, "Number of passes over the training data.")
    max_steps: int = define_flag(
        -1, "Number of optimizer steps. If positive, it overrides --num_train_epochs."
    )
    train_sampling_strategy: str = define_flag(
        "random", "Order of the training rows.", choices=("random", "sequential")
    )
    bf16: bool | None = define_flag(
        None, "Use bfloat16 mixed precision. If unset, it is used on GPUs that support it."
    )
    logging_steps: float = define_flag(1, "Number of steps between lines of metrics.jsonl.")
    save_strategy: str = define_flag(
        "steps", "When to write checkpoints.", choices=("no", "steps", "epoch", "best")
    )
    save_steps: float = define_flag(100, "Number of steps between checkpoints.")
    save_total_limit: int | None = define_flag(
        None, "Maximum number of checkpoints to keep. The oldest are deleted."
    )
    resume_from_checkpoint: str | None = define_flag(
        None,
        "Checkpoint directory to resume from, or 'true' for the last one. An interrupted run "
        "resumes without this flag; a finished run needs it to train further.",
    )
    report_to: list[str] = field(
        default_factory=list,
        metadata={"help": "Integrations that receive the metrics, such as tensorboard or wandb."},
    )
    dataloader_num_workers: int | None = define_flag(
        None, "Number of data loading processes. If unset: 4 on a GPU, otherwise 0."
    )
    ddp_find_unused_parameters: bool | None = define_flag(
        False, "Let DistributedDataParallel search for parameters that received no gradient."
    )
    ddp_broadcast_buffers: bool | None = define_flag(
        False, "Let DistributedDataParallel synchronize buffers before each forward pass."
    )

    # Unsupported flags, redeclared so that their parsed default is the value that is in effect.
    do_train: bool = True
    use_bnb_nested_quant: bool = True
    include_num_input_tokens_seen: str = "no"
    logging_nan_inf_filter: bool = False  # A non-finite loss stops the run.

    def __post_init__(self) -> None:
        self._validate_flags()
        self._resolve_validation_flags()
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        if self.bf16 is None:
            uses_fp16 = self.fp16 or os.environ.get("ACCELERATE_MIXED_PRECISION") == "fp16"
            uses_cuda = not self.use_cpu and torch.cuda.is_available()
            self.bf16 = uses_cuda and not uses_fp16 and torch.cuda.is_bf16_supported(False)
        if self.dataloader_num_workers is None:
            self.dataloader_num_workers = 0 if self.use_cpu else _GPU_DATALOADER_WORKERS
        if isinstance(self.chat_template_kwargs, str):
            # Parsed here because `_VALID_DICT_FIELDS` would convert a string such as "07" to 7.
            self.chat_template_kwargs = json.loads(self.chat_template_kwargs or "null")
        # transformers would require aligned save and evaluation steps. These trainers instead write
        # a checkpoint at each new best.
        loads_best_model, self.load_best_model_at_end = self.load_best_model_at_end, False
        try:
            ModelConfig.__post_init__(self)
            TrainingArguments.__post_init__(self)
        except ValueError as error:
            raise UserError(f"The training flags are not valid: {error}") from error
        self.load_best_model_at_end = loads_best_model
        # Several GPUs need several ranks. This keeps `Trainer` from using DataParallel.
        self._n_gpu: int = min(self._n_gpu, 1)
        if os.environ.get("WORLD_SIZE") not in (None, str(self.world_size)):
            raise UserError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but the process group has "
                f"{self.world_size} ranks. "
                "Launch with `python -m trainers --accelerate_config ddp`."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Omit `hub_token`: with `--push_to_hub`, `Trainer` pickles the flags and uploads them."""
        return {**vars(self), "hub_token": None}

    @property
    def global_batch_size(self) -> int:
        """The number of examples in one optimizer step, over all ranks."""
        per_rank = self.per_device_train_batch_size * self.gradient_accumulation_steps
        return int(per_rank * self.world_size)

    @property
    def row_block_size(self) -> int:
        """The number of consecutive rows that must be in the same step: 2 for pairs, or else 1."""
        return 1

    @property
    def shuffle_seed(self) -> int:
        """The seed that samples and shuffles the rows."""
        return int(self.seed if self.data_seed is None else self.data_seed)

    def get_settings(self) -> dict[str, Any]:
        """Return the flags that determine the trained weights, other than the seed."""
        changed = self._find_changed_flags(vars(self))
        excluded = {*_INHERITED_FLAGS, *RUNTIME_FLAGS, *EXECUTION_FLAGS, *VALIDATION_FLAGS}
        excluded -= MODEL_FLAGS | FIXED_QUANTIZATION_FLAGS
        excluded |= OPTIONAL_SETTINGS.difference(changed)
        names = [flag.name for flag in fields(self) if flag.name not in excluded]
        if self.metric_for_best_model:
            names += [name for name in VALIDATION_FLAGS if name != "per_device_eval_batch_size"]
        return {
            name: getattr(self, name) for name in (*names, *OPTIMIZATION_FLAGS, "global_batch_size")
        }

    @classmethod
    def reject_unsupported_flags(cls, values: Mapping[str, Any]) -> None:
        """Raise `UserError` if `values` changes a flag that these trainers would ignore."""
        changed = cls._find_changed_flags(values)
        rejected = [f"--{name}" for name in changed if name in UNSUPPORTED_FLAGS]
        if rejected:
            raise UserError(
                f"These trainers do not support {', '.join(rejected)}. "
                "--help lists the supported flags."
            )

    def check_flag(self, name: str, is_valid: bool, expected: str) -> None:
        """Raise `UserError` unless `is_valid`. `expected` describes the valid values of `name`."""
        if not is_valid:
            raise UserError(f"--{name} must be {expected}, got {getattr(self, name)}.")

    def check_positive(self, *names: str) -> None:
        """Raise `UserError` unless each of these flags is None or above 0."""
        for name in names:
            value = getattr(self, name)
            self.check_flag(name, value is None or value > 0, "above 0")

    def check_non_negative(self, *names: str) -> None:
        """Raise `UserError` unless each of these flags is None or at least 0."""
        for name in names:
            self.check_flag(name, (getattr(self, name) or 0) >= 0, "at least 0")

    @classmethod
    def _find_changed_flags(cls, values: Mapping[str, Any]) -> list[str]:
        """Return the flags whose entry in `values` is not their default."""
        return [
            flag.name
            for flag in fields(cls)
            if flag.name in values
            and values[flag.name]
            != (flag.default if flag.default_factory is MISSING else flag.default_factory())
        ]

    def _resolve_validation_flags(self) -> None:
        """Complete the validation flags, and reject those that would have no effect."""
        changed = self._find_changed_flags(vars(self))
        selects_model = (
            self.load_best_model_at_end
            or self.early_stopping_patience
            or self.save_strategy == "best"
            or self.lr_scheduler_type in _METRIC_DRIVEN_SCHEDULERS
        )
        if self.eval_dataset_name is None and self.eval_fraction is None:
            names = [name for name in changed if name in VALIDATION_FLAGS]
            if self.eval_strategy == "no":
                names.remove("eval_strategy")
            if self.save_strategy == "best":
                names.append("save_strategy best")
            if names:
                raise UserError(
                    f"There is no validation set for {', '.join(f'--{name}' for name in names)}. "
                    "Pass --eval_dataset_name or --eval_fraction."
                )
            self.eval_strategy = "no"
            return
        if self.eval_dataset_name is not None and self.eval_fraction is not None:
            raise UserError("Pass either --eval_dataset_name or --eval_fraction, not both.")
        if self.eval_fraction is not None:
            self.check_flag("eval_fraction", 0 < self.eval_fraction < 1, "between 0 and 1")
        self.check_positive("eval_steps", "max_eval_samples", "eval_max_new_tokens")
        self.check_positive("per_device_eval_batch_size", "early_stopping_patience")
        self.check_non_negative("early_stopping_threshold")
        self.eval_strategy = self.eval_strategy or ("steps" if self.eval_steps else "epoch")
        if self.eval_steps:
            self.check_flag(
                "eval_strategy", self.eval_strategy == "steps", "steps with --eval_steps"
            )
        self.check_flag("eval_strategy", self.eval_strategy != "no", "steps or epoch to validate")
        if selects_model and not self.metric_for_best_model:
            self.metric_for_best_model = self.DEFAULT_BEST_METRIC
        for name, prerequisite in _PREREQUISITES.items():
            if name in changed and not getattr(self, prerequisite):
                raise UserError(f"--{name} has no effect without --{prerequisite}.")
        if self.metric_for_best_model:
            self.check_flag(
                "save_strategy",
                self.save_strategy != "no",
                "steps, epoch or best to select a model",
            )
            if self.greater_is_better is None:
                self.greater_is_better = _is_higher_better(self.metric_for_best_model)

    def _validate_flags(self) -> None:
        self.reject_unsupported_flags(vars(self))
        for name in ("dataset_name", "output_dir"):
            if not getattr(self, name):
                raise UserError(f"--{name} is required, on the command line or in --config.")
        if not (self.model_name_or_path or self.peft):
            raise UserError("--model_name_or_path is required, on the command line or in --config.")
        self.check_positive("per_device_train_batch_size", "gradient_accumulation_steps")
        self.check_positive("num_train_epochs", "clean_weight", "lora_r")
        self.check_positive("max_samples", "rows_per_image")
        self.check_non_negative("clean_ratio", "learning_rate", "seed", "data_seed")
        self.check_flag("max_steps", self.max_steps != 0, "above 0")
        for flag in fields(self):
            choices = flag.metadata.get("choices")
            if isinstance(choices, tuple) and (value := getattr(self, flag.name)) is not None:
                self.check_flag(flag.name, value in choices, " or ".join(choices))
        for name, example in _JSON_FLAGS.items():
            is_valid = _is_json_object(getattr(self, name) or {})
            self.check_flag(name, is_valid, f"a JSON object such as {example}")
        if self.load_in_4bit and not self.use_peft:
            raise UserError("--load_in_4bit needs --use_peft: 4-bit weights cannot be trained.")


def _is_higher_better(metric_name: str) -> bool:
    """Return the direction that a benchmark declares for a metric. Only a loss is otherwise low."""
    name = metric_name.removeprefix("eval_")
    metrics = (metric for benchmark in list_benchmarks() for metric in benchmark.metrics)
    directions = (metric.higher_is_better for metric in metrics if metric.name == name)
    return next(directions, not name.endswith("loss"))


def _is_json_object(value: Any) -> bool:
    """Return whether `value` is a dict, or a string that holds a JSON object."""
    if not isinstance(value, str):
        return isinstance(value, dict)
    try:
        return value.startswith("{") and isinstance(json.loads(value), dict)
    except ValueError:
        return False
