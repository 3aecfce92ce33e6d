"""The evaluation charts of an alignment, and training charts that are disjoint from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.hashing import hash_image_pixels, hash_json
from judges.base import Failure
from lmms_eval_tasks.charts.evidence import EvidenceFinder
from lmms_eval_tasks.charts.generator import generated_rows
from lmms_eval_tasks.charts.rows import get_evidence, validate_chart_rows
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row, check_images
from lmms_eval_tasks.registry import find_task
from lmms_faithful.datasets.charts.explanation_sources import (
    ChartRecipe,
    add_questions,
    group_rows_by_chart,
    load_shuffled_charts,
)
from lmms_faithful.experiments.align.recipe import TRAINING_TASK, AlignmentRecipe
from lmms_faithful.experiments.runner import EvaluationJob, ExperimentRunner
from lmms_faithful.experiments.workers import GenerationRequest, Weights

# The columns that are needed to prompt a model and to judge its response.
_QUESTION_COLUMNS = (
    "question", "answer", "evidence", "evidence_source", "chart_hash", "question_type",
    "year_flags",
)  # fmt: skip
HASHED_COLUMNS = (*_QUESTION_COLUMNS, "explanation", "chosen", "rejected", "weight")

_GENERATED_IMAGE_DIRECTORY = Path("data", "images")


class ChartSet:
    """A set of charts, matched by pixels or by table regardless of file, title and question."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._hash_pixels = cache(hash_image_pixels)
        self._hashes = set(chain.from_iterable(map(self._compute_hashes, rows)))

    def __contains__(self, row: Row) -> bool:
        return not self._hashes.isdisjoint(self._compute_hashes(row))

    def _compute_hashes(self, row: Row) -> Iterator[str]:
        yield row["chart_hash"]
        if evidence := get_evidence(row):
            yield hash_json(evidence.categories, [series.values for series in evidence.series])
        image = row.get_text("image")
        try:
            yield self._hash_pixels(image)
        except UserError as error:
            raise row.make_error(str(error)) from None


@dataclass(frozen=True)
class EvaluationSet:
    """The rows that models are evaluated on.

    `rows` ignores `request.limit`. Training excludes all of them, so the training data and its
    step hashes do not depend on the limit.
    """

    request: GenerationRequest
    rows: list[Row]

    def create_job(self, name: str, weights: Weights) -> EvaluationJob:
        """Return the job that evaluates `weights` on this set."""
        return EvaluationJob(name, weights, self.request, self.rows[: self.request.limit])


def load_evaluation_set(runner: ExperimentRunner, recipe: AlignmentRecipe) -> EvaluationSet:
    """Load the test split of `evaluation.task`, or generate `evaluation.charts` charts."""
    section = recipe.evaluation
    if not section.charts:
        request = _create_request(recipe, section.task)
        return EvaluationSet(request, request.load_split().rows)
    image_directory = runner.output_directory / _GENERATED_IMAGE_DIRECTORY
    generated = generated_rows(
        "test", section.charts, section.seed, image_directory, questions=section.questions
    )
    rows = validate_chart_rows(list(generated))
    data_path = runner.write_rows("generated", rows)
    return EvaluationSet(_create_request(recipe, TRAINING_TASK, data_path), rows)


def load_transfer_set(runner: ExperimentRunner, recipe: AlignmentRecipe) -> EvaluationSet | None:
    """Load the rows of `transfer`, if the recipe has it. Each row must have a question."""
    if not recipe.transfer:
        return None
    rows = validate_chart_rows(read_rows(Path(recipe.transfer).expanduser()))
    rows = [row.with_columns(question=row.get_text("question")) for row in rows]
    check_images(rows)
    data_path = runner.write_rows("transfer", rows)
    return EvaluationSet(_create_request(recipe, TRAINING_TASK, data_path), rows)


def _create_request(
    recipe: AlignmentRecipe, task: str, data_path: Path | None = None
) -> GenerationRequest:
    section = recipe.evaluation
    max_new_tokens = section.max_new_tokens or find_task(section.task).generation["max_new_tokens"]
    return GenerationRequest(
        task=task,
        data=data_path,
        limit=section.limit,
        generation={"max_new_tokens": max_new_tokens},
        seed=recipe.seed,
    )


def select_question_columns(row: Row) -> Row:
    """Return `row` without its response, verdict and training target."""
    columns = {name: row[name] for name in ("image", *_QUESTION_COLUMNS) if name in row}
    return Row(columns, row.location)


def select_unlabelled_rows(
    runner: ExperimentRunner, recipe: AlignmentRecipe, excluded_sets: Sequence[ChartSet]
) -> list[Row]:
    """Return questions on up to `drafts.charts` charts that are in none of `excluded_sets`."""
    section, seed = recipe.drafts, recipe.seed
    if section.source:
        charts = load_shuffled_charts(section.source, seed)
    else:  # the complement of the seed, because SFT-1's charts are generated with the seed itself
        image_directory = runner.output_directory / _GENERATED_IMAGE_DIRECTORY
        generated = generated_rows(
            "train", section.charts, ~seed, image_directory, questions=section.questions
        )
        charts = group_rows_by_chart(list(generated))
    eligible_charts = (
        rows
        for rows in charts
        if not any(row in excluded for row in rows for excluded in excluded_sets)
    )
    selected = list(chain.from_iterable(islice(eligible_charts, section.charts)))
    if not selected:
        raise UserError(
            f"`drafts`: every chart of {section.source or 'the generator'} is an evaluation chart "
            "or an SFT-1 chart. Set `drafts.source` to other charts."
        )
    finder = EvidenceFinder(runner.settings)
    with_question = [row for row in selected if row["question"]]
    rows = [
        row.with_columns(**result.columns)
        for row, result in zip(with_question, finder.require_evidence(with_question), strict=True)
        if not isinstance(result, Failure)
    ]
    without_question = [row for row in selected if not row["question"]]
    chart_recipe = ChartRecipe(questions=section.questions, seed=seed)
    rows += add_questions(without_question, chart_recipe, finder)
    if not rows:
        raise UserError(f"{section.source}: no row has a `question`, or a table that allows one.")
    return [select_question_columns(row) for row in rows]
