"""The recipe of `align`. Its field names are the keys of the YAML file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS
from lmms_faithful.experiments.recipe import (
    ExperimentRecipe,
    RecipeSection,
    TrainerFlags,
    TrainingSpec,
    make_task_validator,
)

TRAINING_TASK = "chartqa_faithfulness"
"""The task whose prompt is used for all training, and for any file of chart rows."""

Stage = Literal["sft1", "sft2", "dpo"]
STAGES: tuple[Stage, ...] = get_args(Stage)
STAGE_TITLES: dict[Stage, str] = {"sft1": "SFT-1", "sft2": "SFT-2", "dpo": "DPO"}

_STAGE_TRAINERS: dict[Stage, str] = {"sft1": "sft", "sft2": "sft", "dpo": "dpo"}


def _normalize_stage_names(value: Any) -> Any:
    """Convert `sft1,dpo` and `SFT-1 + DPO` to `[sft1, dpo]`."""
    names = re.split(r"[,+]", value) if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return names
    return [re.sub(r"[\s_-]", "", str(name)).lower() for name in names]


def _validate_stage_order(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    if not stages or stages != tuple(stage for stage in STAGES if stage in stages):
        raise ValueError(
            f"name one or more of {', '.join(STAGES)}, each once and in that order, "
            f"got {','.join(stages)!r}"
        )
    return stages


Stages = Annotated[
    tuple[Stage, ...],
    BeforeValidator(_normalize_stage_names),
    AfterValidator(_validate_stage_order),
]
ChartTaskName = Annotated[str, make_task_validator(CHART_FAITHFULNESS, "a chart task")]


class ExplanationsSection(RecipeSection, frozen=True):
    """The training data of SFT-1, as options of `build charts`."""

    source: str | None = None
    charts: PositiveInt | None = None
    questions: PositiveInt = 1
    teacher: str | None = None
    read_all: bool = False


class DraftsSection(RecipeSection, frozen=True):
    """How to sample drafts: the model's responses to charts that have no explanation."""

    source: str | None = None
    charts: PositiveInt = 1000
    questions: PositiveInt = 1
    max_new_tokens: PositiveInt = 512
    temperature: float = Field(default=0.7, ge=0)


class EvaluationSection(RecipeSection, frozen=True):
    """The rows that each model is evaluated on: those of `task`, or `charts` generated charts."""

    task: ChartTaskName = "chart_faithfulness_sample"
    charts: PositiveInt | None = None
    questions: PositiveInt = 1
    seed: NonNegativeInt = 0
    limit: PositiveInt | None = None
    max_new_tokens: PositiveInt | None = None


class AlignmentRecipe(ExperimentRecipe, frozen=True):
    """The settings of a staged alignment, which docs/alignment.md describes."""

    builtin_directory = Path(__file__).with_name("recipes")
    documentation_page = "docs/alignment.md"

    seed: NonNegativeInt = 0

    stages: Stages = STAGES
    ablations: tuple[Stages, ...] = ()

    explanations: ExplanationsSection = ExplanationsSection()
    drafts: DraftsSection = DraftsSection()
    evaluation: EvaluationSection = EvaluationSection()
    transfer: str | None = None

    corrector: str | None = None
    use_answers: bool = True
    hallucinated_weight: float = Field(default=3, gt=0)
    max_length_ratio: float = Field(default=1.25, ge=1)

    sft1: TrainerFlags = Field(default_factory=dict)
    sft2: TrainerFlags = Field(default_factory=dict)
    dpo: TrainerFlags = Field(default_factory=dict)

    @property
    def variants(self) -> list[tuple[Stage, ...]]:
        """The main sequence of stages, followed by each ablation."""
        return [self.stages, *self.ablations]

    def resolve_training_specs(self) -> dict[str, TrainingSpec]:
        """Return the training of each stage, by stage name."""
        return {
            stage: self._resolve_training_spec(
                stage, getattr(self, stage) | {"seed": self.seed}, trainer
            )
            for stage, trainer in _STAGE_TRAINERS.items()
        }
