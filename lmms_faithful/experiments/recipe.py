"""The part of an experiment's recipe that selects the model and configures its training."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, Field, NonNegativeInt, ValidationError

from faithful_core.errors import InvalidArgumentError, UserError, get_first_field_error
from lmms_eval_tasks.benchmark import Benchmark
from lmms_eval_tasks.registry import find_task, list_task_names
from trainers.recipe_files import read_recipe

# Trainer flags that must be equal for all training and generation.
_MODEL_FLAGS = ("model_revision", "load_in_4bit", "trust_remote_code", "processor_options")
# The same, but passed only if they are set, so that they are in no step hash by default.
_CHAT_TEMPLATE_FLAGS = ("enable_thinking", "chat_template_kwargs")
# Trainer flags that the runner sets for each step.
_STEP_FLAGS = (
    "model_name_or_path", "peft", "dataset_name", "dataset_train_split", "task", "output_dir",
    "resume_from_checkpoint",
)  # fmt: skip


def _reject_reserved_flags(flags: dict[str, Any]) -> dict[str, Any]:
    for name in flags:
        if name in (*_MODEL_FLAGS, *_CHAT_TEMPLATE_FLAGS, "seed"):
            raise ValueError(f"set `{name}` at the top of the recipe, for all training")
        if name in _STEP_FLAGS:
            raise ValueError(f"the command sets `{name}` itself: remove it")
    return flags


def make_task_validator(
    benchmark: Benchmark[Any], description: str, *others: Benchmark[Any]
) -> AfterValidator:
    """Return a validator that accepts the names of the tasks of `benchmark` and of `others`."""

    def validate_task_name(name: str) -> str:
        benchmarks = (benchmark, *others)
        names = [task for task in list_task_names() if find_task(task).benchmark in benchmarks]
        if name not in names:
            raise ValueError(f"choose {description} ({', '.join(names)}), got {name!r}")
        return name

    return AfterValidator(validate_task_name)


TrainerFlags = Annotated[dict[str, Any], AfterValidator(_reject_reserved_flags)]


class TrainingSpec(NamedTuple):
    """A trainer and its flags, except those for the model, the data and the output directory."""

    trainer: str
    flags: dict[str, Any]


class RecipeSection(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The base class of every mapping in a recipe. It rejects unknown keys."""


class ExperimentRecipe(RecipeSection, frozen=True):
    """The settings that `align` and `study` share. docs/alignment.md describes each field."""

    builtin_directory: ClassVar[Path]
    documentation_page: ClassVar[str]

    model: str = Field(min_length=1)
    model_revision: str | None = None
    load_in_4bit: bool = False
    trust_remote_code: bool = False
    processor_options: dict[str, Any] = {}
    enable_thinking: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    max_reasoning_tokens: NonNegativeInt | None = None
    dtype: str | None = None
    keep_features: bool = False
    judge: str | None = None

    @classmethod
    def from_config(cls, config: str, **overrides: Any) -> Self:
        """Read a YAML file or a built-in recipe, and apply each override that is not None."""
        file = read_recipe(config, cls.builtin_directory)
        if file.trainer or file.env:
            raise UserError(f"{file.path}: `trainer` and `env` belong in a trainer's recipe.")
        overrides = {key: value for key, value in overrides.items() if value is not None}
        try:
            return cls.model_validate(file.flags | overrides)
        except ValidationError as validation_error:
            error = get_first_field_error(validation_error)
        key = ".".join(part for part in error.location if isinstance(part, str))
        reason = f"{error.message}."
        if error.type == "extra_forbidden":
            reason = f"there is no such setting ({cls.documentation_page} lists them)."
        elif error.type not in ("missing", "value_error"):  # our validators name the value
            reason = f"{error.message}, got {error.value!r}."
        if error.location[0] in overrides:
            raise InvalidArgumentError(key, reason)
        raise UserError(f"{file.path}: `{key}`: {reason}")

    def resolve_training_specs(self) -> dict[str, TrainingSpec]:
        """Return every training of the recipe, by its recipe key."""
        raise NotImplementedError

    def get_load_options(self) -> dict[str, Any]:
        """Return the arguments of `adapters.loading.load`, except weights and processor options."""
        options = {
            "revision": self.model_revision,
            "load_in_4bit": self.load_in_4bit,
            "trust_remote_code": self.trust_remote_code,
            "dtype": self.dtype,
        }
        return {key: value for key, value in options.items() if value} | self._get_template_flags()

    def _get_template_flags(self) -> dict[str, Any]:
        return self.model_dump(include=set(_CHAT_TEMPLATE_FLAGS), exclude_none=True)

    def _resolve_training_spec(
        self, key: str, section: TrainerFlags, trainer: str | None = None
    ) -> TrainingSpec:
        """Merge the flags of the section's `config`, then `section`, then the model's flags."""
        flags = dict(section)
        if config := flags.pop("config", None):
            parent = read_recipe(str(config))
            if trainer and parent.trainer not in (None, trainer):
                raise UserError(
                    f"`{key}.config`: {config} is a recipe for {parent.trainer}, not {trainer}."
                )
            if parent.env:
                raise UserError(f"`{key}.config`: {config} has an `env`. Export those variables.")
            flags, trainer = parent.flags | flags, trainer or parent.trainer
        if not trainer:
            raise UserError(f"`{key}.config` must name a trainer's recipe that has a `trainer`.")
        if self.dtype and flags.get("use_peft", True):  # full fine-tuning uses float32 weights
            flags.setdefault("dtype", self.dtype)
        flags |= {name: getattr(self, name) for name in _MODEL_FLAGS} | self._get_template_flags()
        return TrainingSpec(trainer, {key: flags[key] for key in flags if key not in _STEP_FLAGS})
