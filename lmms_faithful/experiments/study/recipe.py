"""The recipe of `study`. Its field names are the keys of the YAML file."""

from math import gcd
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from adapters.inference_options import InferenceOptions
from faithful_core.errors import UserError
from lmms_eval_tasks.charthal.benchmark import CHARTHAL
from lmms_eval_tasks.haloquest.benchmark import HALOQUEST
from lmms_eval_tasks.mmmc.benchmark import MMMC
from lmms_faithful.experiments.recipe import (
    ExperimentRecipe,
    RecipeSection,
    TrainerFlags,
    TrainingSpec,
    make_task_validator,
)

BASE_LABEL, PROMPT_LABEL = "Base", "Prompt"


def _validate_seeds(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"name one or more seeds, each once, got {list(seeds)}")
    return seeds


Seeds = Annotated[tuple[NonNegativeInt, ...], AfterValidator(_validate_seeds)]


class AnnotatedImages(RecipeSection, frozen=True):
    """The inputs of `build conflicts`, relative to the recipe's `root`."""

    annotations: Path
    images: Path


class DataSection(RecipeSection, frozen=True):
    """A task's split, or the datasets that are built from `photos` with `builds` seeds."""

    task: Annotated[str, make_task_validator(MMMC, "an MMMC task")] | None = None
    photos: tuple[AnnotatedImages, ...] = ()
    pairs_per_image: PositiveInt = 4
    builds: PositiveInt = 1
    limit: PositiveInt | None = None

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if bool(self.task) == bool(self.photos):
            raise ValueError("set either `task` or `photos`")
        return self


class EvaluationDataSection(DataSection, frozen=True):
    """A test set, which may also be a task of another false-premise benchmark."""

    task: (
        Annotated[str, make_task_validator(MMMC, "a false-premise task", CHARTHAL, HALOQUEST)]
        | None
    ) = None


class MethodSection(RecipeSection, frozen=True):
    """One row of the result table: a training, or `inference` options for the base model."""

    flags: TrainerFlags = {}  # noqa: RUF012  (pydantic copies defaults)
    inference: InferenceOptions | None = None
    after: str | None = None
    seeds: Seeds | None = None
    checkpoints: tuple[PositiveInt, ...] = ()

    @model_validator(mode="after")
    def _require_training_or_inference(self) -> Self:
        if bool(self.flags) == bool(self.inference):
            raise ValueError("set either `flags` or `inference`")
        if self.inference and not self.inference.get_settings():
            raise ValueError("`inference` must set `vcd` or `self_check` to true")
        if self.inference and (self.after or self.seeds or self.checkpoints):
            raise ValueError("`after`, `seeds` and `checkpoints` need `flags`, not `inference`")
        return self

    def get_checkpoint_flags(self) -> dict[str, Any]:
        """Return the trainer flags that save and keep every step in `checkpoints`."""
        if not self.checkpoints:
            return {}
        return {"save_steps": gcd(*self.checkpoints), "save_total_limit": None}


class StudyRecipe(ExperimentRecipe, frozen=True):
    """The settings of a study, which docs/study.md describes."""

    builtin_directory = Path(__file__).with_name("recipes")
    documentation_page = "docs/study.md"

    root: Path = Path()
    train: DataSection
    tests: dict[str, EvaluationDataSection] = Field(min_length=1)
    validation: bool = False
    max_new_tokens: PositiveInt | None = None
    calibration_rows: PositiveInt = 1000
    seeds: Seeds = (0, 1, 2)
    methods: dict[str, MethodSection] = Field(min_length=1)

    @field_validator("methods")
    @classmethod
    def _validate_methods(cls, methods: dict[str, MethodSection]) -> dict[str, MethodSection]:
        for index, (name, method) in enumerate(methods.items()):
            if name in (BASE_LABEL, PROMPT_LABEL):
                raise ValueError(f"{name} is a row of every study: choose another name")
            earlier_names = [other for other in list(methods)[:index] if methods[other].flags]
            if method.after and method.after not in earlier_names:
                raise ValueError(
                    f"`after` of {name} must name a method above it that trains, "
                    f"got {method.after!r}"
                )
        return methods

    @property
    def training_methods(self) -> dict[str, MethodSection]:
        """The methods that train a model."""
        return {name: method for name, method in self.methods.items() if method.flags}

    def resolve_training_specs(self) -> dict[str, TrainingSpec]:
        """Return the training of each method, without a seed, by its recipe key."""
        return {
            f"methods.{name}.flags": self.resolve_method(name) for name in self.training_methods
        }

    def resolve_method(self, name: str) -> TrainingSpec:
        """Return the training of the method `name`, without a seed."""
        method = self.methods[name]
        flags = method.flags | method.get_checkpoint_flags()
        spec = self._resolve_training_spec(f"methods.{name}.flags", flags)
        scheduler = spec.flags.get("lr_scheduler_type")
        if method.checkpoints and not str(scheduler).startswith("constant"):
            raise UserError(
                f"`methods.{name}.checkpoints` represent shorter runs, so `lr_scheduler_type` must "
                f"be constant or constant_with_warmup, got {scheduler or 'the default'}."
            )
        return spec
