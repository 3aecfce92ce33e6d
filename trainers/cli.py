"""Parse a trainer's command line, and run one training from start to finish."""

import argparse
import logging
import os
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from torch.nn.attention import sdpa_kernel
from transformers import HfArgumentParser, TrainerState

from adapters.generation import ATTENTION_KERNELS
from faithful_core.distributed import gather_and_run_on_main_process
from faithful_core.errors import UserError
from faithful_core.exit_handling import exit_on_error
from trainers.base import ResponseTrainer
from trainers.checkpoints import (
    STATE_FILE,
    OutputDirectory,
    find_last_checkpoint,
    translate_hub_errors,
)
from trainers.config import UNSUPPORTED_FLAGS, TrainingConfig
from trainers.data.loading import hash_examples, load_training_data
from trainers.launch import TRAINER_CLASS_PATHS
from trainers.recipe_files import format_arguments, read_recipe
from trainers.records import TrainingRecord, truncate_logs

_RECORDED_PACKAGES = ("accelerate", "peft", "torch", "transformers", "trl")

logger = logging.getLogger(__name__)


def train(trainer_class: type[ResponseTrainer], config: TrainingConfig) -> Path:
    """Start or resume a run, unless it has finished. Every rank calls this.

    Returns:
        The output directory.
    """
    data = load_training_data(config, trainer_class.dataset_format)
    settings = config.get_settings()
    if data.validation and config.metric_for_best_model:
        settings["eval_examples_hash"] = hash_examples(data.validation.prompts)[:12]
    record = TrainingRecord(
        trainer=trainer_class.name,
        model=config.model_name_or_path,
        seed=config.seed,
        settings=settings,
        examples=len(data.examples),
        examples_hash=hash_examples(data.examples),
        versions={name: metadata.version(name) for name in _RECORDED_PACKAGES},
    )
    output = OutputDirectory(Path(str(config.output_dir)))
    try:
        resume_point = gather_and_run_on_main_process(
            [], lambda _: output.acquire(record, config.resume_from_checkpoint)
        )
        if resume_point.is_finished:
            logger.info("This run has already finished. Its output is in %s.", output.path)
        else:
            checkpoint = resume_point.checkpoint
            _run_training(trainer_class(config, data, checkpoint), record, checkpoint)
    finally:
        output.release()
    return output.path


def _run_training(
    trainer: ResponseTrainer, record: TrainingRecord, checkpoint: Path | None
) -> None:
    """Train and save the model, and keep the `status` in `training.json` up to date."""
    directory, config = trainer.output_directory, trainer.args

    def save_record(**changes: Any) -> None:
        if config.should_save:
            record.model_copy(update=changes).save(directory)

    save_record(status="running")
    if config.should_save:
        step = TrainerState.load_from_json(checkpoint / STATE_FILE).global_step if checkpoint else 0
        truncate_logs(directory, step)
    logger.info(
        "Training on %d examples from %s, with a global batch size of %d, on %d x %s.",
        record.examples,
        checkpoint or "step 0",
        config.global_batch_size,
        config.world_size,
        config.device.type,
    )
    try:
        with sdpa_kernel(ATTENTION_KERNELS):
            trainer.train(str(checkpoint) if checkpoint else None)
        trainer.save_model()
    except UserError as error:
        save_record(status="stopped", reason=str(error))
        last = find_last_checkpoint(directory)
        detail = f"The last checkpoint is {last}." if last else "No checkpoint was written."
        raise UserError(f"{error}\nTraining stopped. {detail}") from error
    best_step, best_metric = trainer.state.best_global_step, trainer.state.best_metric
    save_record(status="finished", best_step=best_step, best_metric=best_metric)
    if best_step is not None:
        name = config.metric_for_best_model
        logger.info("The best validation %s is %.4g, at step %d.", name, best_metric, best_step)
    trainer.accelerator.wait_for_everyone()
    logger.info("Saved to %s", directory)
    if config.push_to_hub:  # after `save_record`, so that the upload has the final status
        command = f"hf upload {trainer.hub_model_id} {directory} --exclude 'checkpoint-*'"
        with translate_hub_errors(f"The upload failed. To retry it, run `{command}`."):
            trainer.push_to_hub()


class _TrainerArgumentParser(HfArgumentParser):  # type: ignore[misc]
    """Raises `UserError` instead of exiting, and hides the unsupported flags from `--help`."""

    def __init__(self, trainer_class: type[ResponseTrainer]) -> None:
        super().__init__(
            trainer_class.config_class,
            prog=f"accelerate launch -m trainers.{trainer_class.name}",
            usage="%(prog)s [--config RECIPE] [flags]",
            description=(trainer_class.__doc__ or "").partition("\n")[0],
            allow_abbrev=False,
        )

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        action: argparse.Action = super().add_argument(*names, **options)
        if action.dest in UNSUPPORTED_FLAGS:
            action.help = argparse.SUPPRESS
        elif names[0].startswith("--no_"):  # HfArgumentParser copies the positive flag's help.
            action.help = f"Set --{action.dest} to false."
        return action

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")


def parse_config(trainer_class: type[ResponseTrainer], arguments: Sequence[str]) -> TrainingConfig:
    """Parse a trainer's command line. Its flags override those of the `--config` recipe."""
    parser = _TrainerArgumentParser(trainer_class)
    parser.add_argument("--config", help="Recipe to use: a YAML file or a built-in recipe's name.")
    recipe_values = argparse.Namespace()
    if recipe_name := parser.parse_args(arguments).config:
        recipe = read_recipe(recipe_name)
        if recipe.trainer not in (None, trainer_class.name):
            raise UserError(f"--config {recipe_name} is a recipe for trainers.{recipe.trainer}.")
        os.environ.update(recipe.env)
        try:
            recipe_values = parser.parse_args(format_arguments(recipe.flags))
        except UserError as error:
            raise UserError(f"{recipe.path}: {error}") from None
    values = vars(parser.parse_args(arguments, recipe_values))
    del values["config"]
    return trainer_class.config_class(**values)


def check_flags(trainer_name: str, flags: Mapping[str, Any]) -> None:
    """Raise `UserError` for an unknown trainer, an unknown or unsupported flag, or a wrong type.

    Unlike `parse_config`, this initializes no device and does not need the required flags.
    """
    if trainer_name not in TRAINER_CLASS_PATHS:
        raise UserError(
            f"`trainer` must be one of {', '.join(TRAINER_CLASS_PATHS)}, got {trainer_name!r}."
        )
    trainer_class = pkgutil.resolve_name(TRAINER_CLASS_PATHS[trainer_name])
    parser = _TrainerArgumentParser(trainer_class)
    values, unknown_arguments = parser.parse_known_args(format_arguments(flags))
    if unknown_arguments:
        name = unknown_arguments[0].partition("=")[0]
        raise UserError(f"{name} is not a flag of trainers.{trainer_name}.")
    trainer_class.config_class.reject_unsupported_flags(vars(values))


def main(trainer_class: type[ResponseTrainer]) -> None:
    """Run `trainer_class` with the flags in `sys.argv`. Only rank 0 logs its progress."""
    package_logger = logging.getLogger("trainers")
    package_logger.addHandler(logging.StreamHandler())
    package_logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    package_logger.propagate = False
    with exit_on_error():
        train(trainer_class, parse_config(trainer_class, sys.argv[1:]))
