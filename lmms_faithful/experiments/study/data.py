"""The training rows and the test sets of a study, which share no image."""

import math
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from random import Random

from faithful_core.errors import UserError
from faithful_core.hashing import hash_file, hash_image_pixels
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.data.splits import SplitName, load_local_split
from lmms_eval_tasks.mmmc.rows import get_image_key, validate_conflict_rows
from lmms_eval_tasks.registry import find_task
from lmms_faithful.datasets.conflicts.builder import build_conflicts
from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions
from lmms_faithful.experiments.runner import ExperimentRunner
from lmms_faithful.experiments.study.recipe import AnnotatedImages, DataSection, StudyRecipe

HASHED_COLUMNS = ("question", "answer", "conflict_type", "image_id", "explanation", "weight")

_VALIDATION_FRACTION = 1 / 3


@dataclass(frozen=True)
class TestSet:
    """A named set of test rows. `task` is set if they are that task's complete test split."""

    name: str
    rows: list[Row]
    task: str | None = None
    default_task: str = "mmmc"
    """The plain task of the rows' benchmark. With the suffix `_pe` it has the checking prompt."""


def load_study_data(
    runner: ExperimentRunner, recipe: StudyRecipe
) -> tuple[list[Row], list[TestSet]]:
    """Return the training rows and the test sets.

    With `validation`, the only test set is a held-out fraction of the training images.
    """
    train_rows = _load_rows(runner, recipe.root, recipe.train, "train")
    if recipe.validation:
        return _split_validation_set(train_rows)
    test_sets = [
        TestSet(
            name,
            _load_rows(runner, recipe.root, section, "test"),
            task=None if section.limit else section.task,
            default_task=find_task(section.task or "mmmc").benchmark.default_task,
        )
        for name, section in recipe.tests.items()
    ]
    if recipe.train.photos:  # the trainers check a task's train split for contamination
        _check_images_are_disjoint(train_rows, test_sets)
    return train_rows, test_sets


def _load_rows(
    runner: ExperimentRunner, root: Path, section: DataSection, split: SplitName
) -> list[Row]:
    if section.task:
        row_limit = section.limit and 2 * section.limit  # `limit` counts pairs
        return find_task(section.task).load_rows(split).rows[:row_limit]
    rows = []
    for source in section.photos:
        for seed in range(section.builds):
            options = ConflictBuildOptions(
                pairs_per_image=section.pairs_per_image,
                test_share=int(split == "test"),
                limit=section.limit,
                seed=seed,
            )
            rows += _build_rows(runner, root, source, options, split)
    return rows


def _build_rows(
    runner: ExperimentRunner,
    root: Path,
    source: AnnotatedImages,
    options: ConflictBuildOptions,
    split: SplitName,
) -> list[Row]:
    annotations, images = (
        (root / path).expanduser().resolve() for path in (source.annotations, source.images)
    )
    for path in (annotations, images):
        if not path.exists():
            raise UserError(
                f"{path} does not exist. Set --root to the directory that the recipe's `photos` "
                "paths are relative to."
            )
    annotations_hash = hash_file(annotations) if annotations.is_file() else None
    inputs = str(annotations), annotations_hash, str(images), asdict(options)
    directory = runner.get_step_path("data", split, *inputs)
    build_conflicts(annotations, images, directory, options)
    return validate_conflict_rows(load_local_split(directory, split).rows)


def _split_validation_set(rows: list[Row]) -> tuple[list[Row], list[TestSet]]:
    image_keys = sorted({str(get_image_key(row)) for row in rows})
    if len(image_keys) < 2:
        raise UserError(f"`validation` needs at least 2 training images, got {len(image_keys)}.")
    Random(0).shuffle(image_keys)
    held_out_keys = set(image_keys[: math.ceil(len(image_keys) * _VALIDATION_FRACTION)])
    train_rows = [row for row in rows if get_image_key(row) not in held_out_keys]
    validation_rows = [row for row in rows if get_image_key(row) in held_out_keys]
    return train_rows, [TestSet("validation", validation_rows)]


def _check_images_are_disjoint(train_rows: list[Row], test_sets: list[TestSet]) -> None:
    hash_pixels = cache(hash_image_pixels)
    train_hashes = {hash_pixels(row["image"]) for row in train_rows}
    for test_set in test_sets:
        for row in test_set.rows:
            if hash_pixels(row["image"]) in train_hashes:
                raise UserError(
                    f"`tests.{test_set.name}`: {row['image']} is also a training image. Remove it "
                    "from one of the two sets."
                )
