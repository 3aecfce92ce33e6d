"""The sources of the questions and explanations of `build charts`: generator, rows or teacher."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from random import Random

from pydantic import BaseModel, PositiveInt

from faithful_core.errors import UserError
from judges.base import Failure
from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.prompts import load_prompt
from judges.settings import JudgeSettings
from lmms_eval_tasks.charts.evidence import EvidenceFinder
from lmms_eval_tasks.charts.generator import generated_rows
from lmms_eval_tasks.charts.generator.questions import append_final_answer, generate_questions
from lmms_eval_tasks.charts.generator.tables import assign_split_by_hash
from lmms_eval_tasks.charts.rows import validate_chart_rows
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row, check_images
from lmms_eval_tasks.data.splits import SplitName
from lmms_eval_tasks.registry import find_task, list_task_names

RowsBySplit = dict[SplitName, list[Row]]

_DEFAULT_CHART_COUNT = 250  # the size of the paper's SFT-1 set
_TRAIN_CHARTS_PER_TEST_CHART = 3
_CHART_COLUMNS = ("image", "evidence", "evidence_source", "chart_hash")


class ChartRecipe(BaseModel, frozen=True, extra="forbid"):
    """The options of `build charts`, which docs/chart-data.md describes.

    The field names are stored in `build.json` and are part of the step hashes of `align`.
    """

    source: str | None = None
    charts: PositiveInt | None = None
    questions: PositiveInt = 1
    teacher: str | None = None
    seed: int = 0
    read_all: bool = False


# The teacher's reply. Its name and schema are in the prompt and the cache key, so renaming it or
# adding a docstring would invalidate cached replies.
class Lesson(BaseModel, coerce_numbers_to_str=True):
    explanation: str
    answer: str


def generate_splits(recipe: ChartRecipe, image_directory: Path) -> RowsBySplit:
    """Draw charts into `image_directory`, and return their rows with questions and explanations."""
    train_count = recipe.charts or _DEFAULT_CHART_COUNT
    chart_counts: dict[SplitName, int] = {
        "train": train_count,
        "test": math.ceil(train_count / _TRAIN_CHARTS_PER_TEST_CHART),
    }
    generate_rows = partial(generated_rows, questions=recipe.questions, read_all=recipe.read_all)
    return {
        split: validate_chart_rows(list(generate_rows(split, count, recipe.seed, image_directory)))
        for split, count in chart_counts.items()
    }


def group_rows_by_chart(rows: Sequence[Row]) -> list[list[Row]]:
    """Validate `rows`, and return the rows of each chart."""
    rows_by_chart: dict[str, list[Row]] = {}
    for row in validate_chart_rows(rows):
        rows_by_chart.setdefault(row["chart_hash"], []).append(row)
    return list(rows_by_chart.values())


def load_shuffled_charts(source: str, seed: int) -> list[list[Row]]:
    """Return the rows of each chart of a task's train split or of a file, in a seeded order."""
    if source in list_task_names():
        rows = find_task(source).load_split("train").rows
    else:
        rows = read_rows(Path(source).expanduser())
    charts = group_rows_by_chart(rows)
    return Random(seed).sample(charts, len(charts))


def load_source_splits(source: str, recipe: ChartRecipe) -> RowsBySplit:
    """Assign the charts of `source` to splits until the train split has `recipe.charts`."""
    charts = load_shuffled_charts(source, recipe.seed)
    splits: RowsBySplit = {"train": [], "test": []}
    train_count = 0
    for rows in charts:
        if train_count == recipe.charts:
            break
        split = assign_split_by_hash(rows[0]["chart_hash"])
        splits[split] += rows
        train_count += split == "train"
    if not train_count:
        raise UserError(
            f"{source}: all {len(charts)} charts are assigned to the test split. Add more charts."
        )
    check_images([*splits["train"], *splits["test"]])
    return splits


def add_questions(
    rows: Sequence[Row], recipe: ChartRecipe, finder: EvidenceFinder
) -> Iterator[Row]:
    """Yield rows with evidence and a question, and skip rows whose evidence cannot be found.

    A row keeps its question if it has an answer, and an explanation or a teacher to write one.
    Otherwise questions are generated from the table, once per chart.
    """
    charts_with_generated_questions = set()
    for row, result in zip(rows, finder.require_evidence(rows), strict=True):
        if isinstance(result, Failure):
            continue
        row = row.with_columns(**result.columns)
        explanation = row.get_optional_text("explanation") or row.get_optional_text("response")
        if row["question"] and row["answer"] and (explanation or recipe.teacher):
            yield row.with_columns(explanation=explanation)
        elif row["chart_hash"] not in charts_with_generated_questions:
            charts_with_generated_questions.add(row["chart_hash"])
            rng = Random(f"{recipe.seed} {row['chart_hash']}")
            chart = Row({name: row[name] for name in _CHART_COLUMNS}, row.location)
            examples = generate_questions(
                result.evidence, rng, recipe.questions, read_all=recipe.read_all
            )
            yield from (chart.with_columns(**example.columns) for example in examples)


def generate_teacher_explanations(
    rows: Sequence[Row], teacher: str, settings: JudgeSettings
) -> list[Row]:
    """Return `rows` with an `explanation` from the model `teacher`, or with a `teacher_error`.

    The teacher gets neither the table nor the answer, so it cannot fit its reasoning to them.
    """
    prompt = load_prompt("chart_teacher", settings)
    requests = [
        Request(prompt, {"question": row["question"]}, Lesson, Path(row["image"])) for row in rows
    ]
    replies = LlmClient(settings, teacher).ask_all(requests)
    return [
        row.with_columns(explanation=None, teacher_error=reply.error)
        if isinstance(reply, Failure)
        else row.with_columns(explanation=append_final_answer(reply.explanation, reply.answer))
        for row, reply in zip(rows, replies, strict=True)
    ]
