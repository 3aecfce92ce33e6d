"""The cached steps that are specific to `align`: explanations, drafts and corrections."""

from collections.abc import Sequence

from pydantic import BaseModel

from faithful_core.files import write_atomically
from judges.charts import chart_judge
from judges.charts.correction import Corrector
from judges.prompts import load_prompt
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row
from lmms_faithful.datasets.charts.builder import BUILD_RECORD_FILE, BuildRecord, build_charts
from lmms_faithful.datasets.charts.explanation_sources import ChartRecipe, load_source_splits
from lmms_faithful.experiments.align.recipe import TRAINING_TASK, AlignmentRecipe
from lmms_faithful.experiments.align.revisions import Revision, revise_drafts
from lmms_faithful.experiments.runner import (
    EvaluationJob,
    EvaluationResult,
    ExperimentRunner,
    read_step_record,
    start_step,
)
from lmms_faithful.experiments.workers import GenerationRequest, Weights


class _CorrectionsRecord(BaseModel):
    """The content of a file in `corrections/`."""

    revisions: list[Revision]


def build_explanations(
    runner: ExperimentRunner, recipe: AlignmentRecipe
) -> tuple[list[Row], dict[str, int]]:
    """Return the verified explanations for SFT-1, and the number dropped for each reason."""
    chart_recipe = ChartRecipe(**recipe.explanations.model_dump(), seed=recipe.seed)
    source = chart_recipe.source
    source_hash = source and runner.hash_rows(load_source_splits(source, chart_recipe)["train"])
    prompt = chart_recipe.teacher and load_prompt("chart_teacher", runner.settings)
    inputs = chart_recipe.model_dump(), source_hash, prompt, runner.judge_identity
    directory = runner.get_step_path("data", "explanations", *inputs)
    record_path = directory / BUILD_RECORD_FILE
    is_finished = record_path.exists() and bool(read_step_record(BuildRecord, record_path).rows)
    if start_step("explanations", directory, is_finished):
        build_charts(chart_recipe, directory, runner.settings)
    return read_rows(directory / "train.jsonl"), read_step_record(BuildRecord, record_path).dropped


def sample_drafts(
    runner: ExperimentRunner,
    recipe: AlignmentRecipe,
    name: str,
    weights: Weights,
    rows: Sequence[Row],
) -> EvaluationResult:
    """Sample a response of `weights` to each of `rows`, and judge it."""
    generation = recipe.drafts.model_dump(include={"max_new_tokens", "temperature"})
    request = GenerationRequest(
        task=TRAINING_TASK,
        data=runner.write_rows("unlabelled", rows),
        generation={**generation, "do_sample": recipe.drafts.temperature > 0},
        seed=recipe.seed,
    )
    [drafts] = runner.evaluate_models("drafts", [EvaluationJob(name, weights, request, rows)])
    return drafts


def correct_drafts(
    runner: ExperimentRunner, recipe: AlignmentRecipe, name: str, drafts: EvaluationResult
) -> list[Revision]:
    """Return a revision of each draft."""
    samples, settings = drafts.run.samples, runner.settings
    path = runner.get_step_path(
        "corrections",
        name,
        drafts.run.directory.name,
        [sample["claims"] for sample in samples],
        drafts.truncated_indices,
        recipe.corrector,
        recipe.corrector and load_prompt("chart_correction", settings),
        recipe.use_answers,
    ).with_suffix(".json")
    if start_step("corrections", path, path.exists()):
        corrector = Corrector(chart_judge(settings), settings, recipe.corrector)
        revisions = revise_drafts(
            samples, set(drafts.truncated_indices), corrector, use_answers=recipe.use_answers
        )
        write_atomically(path, _CorrectionsRecord(revisions=revisions).model_dump_json(indent=2))
    return read_step_record(_CorrectionsRecord, path).revisions
