"""The steps that need a model, training and generation, each run under `accelerate launch`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

from pydantic import BaseModel

from adapters.inference_options import InferenceOptions
from faithful_core.errors import UserError
from faithful_core.hashing import hash_json
from lmms_eval_tasks.data.splits import Split, load_local_split
from lmms_eval_tasks.model_fingerprint import hash_model_directory
from lmms_eval_tasks.registry import find_task
from lmms_faithful.experiments.recipe import ExperimentRecipe
from trainers.launch import build_accelerate_command, run_launcher
from trainers.recipe_files import format_arguments
from trainers.records import TRAINING_FILE

GENERATION_RESULT_FILE = "responses.json"

_STDERR_DESCRIPTOR = 2


@dataclass(frozen=True)
class Weights:
    """A model and an optional adapter.

    Attributes:
        fingerprint: A hash of the contents of their files, or the Hub id of an untrained model.
    """

    model: str
    peft: str | None
    fingerprint: str

    @classmethod
    def from_model_name(cls, model: str) -> Self:
        """Return the weights of a Hub id or a model directory."""
        directory = Path(model).expanduser()
        if directory.is_dir():
            return cls(str(directory.resolve()), None, _hash_weight_files(directory))
        return cls(model, None, model)

    @property
    def directory(self) -> Path:
        """The output directory of the training that produced these weights."""
        return Path(self.peft or self.model)

    def derive_trained(self, directory: Path) -> "Weights":
        """Return the weights that a training from these weights saved in `directory`."""
        fingerprint = hash_json(self.fingerprint, _hash_weight_files(directory))
        if (directory / "adapter_config.json").exists():
            return Weights(self.model, str(directory), fingerprint)
        return Weights(str(directory), None, fingerprint)


def _hash_weight_files(directory: Path) -> str:
    return hash_model_directory(directory, exclude=[TRAINING_FILE])


class GenerationRequest(BaseModel, frozen=True):
    """The prompts and the settings of a generation step. All fields but `data` are in its hash.

    Attributes:
        data: A file of rows that replace the task's test split.
        generation: Settings that override the task's `generation_kwargs`.
    """

    task: str
    data: Path | None = None
    limit: int | None = None
    generation: dict[str, Any]
    seed: int

    def load_split(self) -> Split:
        """Load and validate the rows, without applying `limit`."""
        task = find_task(self.task)
        if self.data is None:
            return task.load_rows("test")
        split = load_local_split(self.data, "test")
        return replace(split, rows=task.benchmark.validate_rows(split.rows))


class GenerationJob(BaseModel, frozen=True):
    """The input of a generation worker. `load_options` are arguments of `adapters.loading.load`."""

    request: GenerationRequest
    load_options: dict[str, Any]
    processor_options: dict[str, Any]
    inference: InferenceOptions = InferenceOptions()
    output_directory: Path


class GenerationResult(BaseModel, frozen=True):
    """The content of `responses.json`, which is written last and marks the step as finished.

    Attributes:
        run: The unjudged run, relative to this file.
        cut_off: The indices of the responses that were truncated at the token limit.
        premise_probabilities: With the self-check, its result for each row.
    """

    run: Path
    cut_off: list[int]
    premise_probabilities: list[float] = []


class Workers(Protocol):
    """Executes the steps that need a model."""

    def train_model(self, trainer: str, flags: dict[str, Any]) -> None:
        """Block until `flags["output_dir"]` holds a finished training."""

    def generate_responses(self, jobs: Sequence[GenerationJob]) -> None:
        """Block until each job's `output_directory` holds a `responses.json`."""


class AccelerateWorkers:
    """Runs each step in new processes, which release all device memory when they exit."""

    def __init__(
        self,
        recipe: ExperimentRecipe,
        output_directory: Path,
        accelerate_config: str | None,
        num_processes: int | None,
    ) -> None:
        self._recipe, self._output_directory = recipe, output_directory
        options = ["--num_processes", str(num_processes)] if num_processes else []
        # Without --quiet, the launcher prints a traceback after a worker's error message.
        self._launcher = [*build_accelerate_command(accelerate_config, options), "--quiet", "-m"]
        self._environment: dict[str, str] | None = None

    def train_model(self, trainer: str, flags: dict[str, Any]) -> None:
        """Launch the module of `trainer` with `flags`."""
        self._launch_module(f"trainers.{trainer}", format_arguments(flags))

    def generate_responses(self, jobs: Sequence[GenerationJob]) -> None:
        """Launch one set of generation workers for all `jobs`."""
        self._launch_module(f"{__package__}.generation", [job.model_dump_json() for job in jobs])

    def _launch_module(self, module: str, arguments: Sequence[str]) -> None:
        if self._environment is None:
            # Both import torch, which a rerun with every step finished does not need.
            self._check_trainer_flags()
            self._environment = self._build_environment()
        command = [*self._launcher, module, *arguments]
        if status := run_launcher(command, stdout=_STDERR_DESCRIPTOR, env=self._environment):
            raise UserError(
                f"{module} exited with status {status}. Its error message is above. Finished "
                "steps are kept: run the same command again to resume."
            )

    def _check_trainer_flags(self) -> None:
        """Validate every training's flags, so that a typo in the last one fails at the start."""
        from trainers.cli import check_flags

        for key, (trainer, flags) in self._recipe.resolve_training_specs().items():
            try:
                check_flags(trainer, flags)
            except UserError as error:
                raise UserError(f"`{key}` of the recipe: {error}") from None

    def _build_environment(self) -> dict[str, str]:
        from adapters.feature_cache import FEATURE_DIRECTORY_VARIABLE

        environment = dict(os.environ)
        if self._recipe.judge:
            environment["FAITHFUL_JUDGE"] = self._recipe.judge
        if self._recipe.keep_features:
            feature_directory = self._output_directory / "features"
            environment.setdefault(FEATURE_DIRECTORY_VARIABLE, str(feature_directory))
        return environment
