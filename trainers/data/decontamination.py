"""Detect a benchmark's test rows in training data, by file name and by content."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from faithful_core.errors import UserError
from faithful_core.hashing import hash_image_pixels
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.registry import TaskSpec, find_task, list_task_names
from lmms_eval_tasks.runs import RECORD_FILE
from trainers.data.examples import Example

_TEST_FILE_STEM = re.compile(r"test(-\d+-of-\d+.*)?", re.IGNORECASE)


class _TestQuestion(NamedTuple):
    task_name: str
    row: Row
    normalized_text: str

    @property
    def images(self) -> list[str]:
        return [self.row["image"]] if self.row.get("image") else []


def reject_test_path(path: Path) -> None:
    """Raise `UserError` if `path` is named like a test split, or is an evaluation run."""
    if (path / RECORD_FILE).exists():
        raise UserError(f"{path} is an evaluation run. Its test rows must not be trained on.")
    directory = path if path.is_dir() else path.parent
    is_test_shard = directory.resolve().name == "test" and any(directory.glob("data-*.arrow"))
    if is_test_shard or (path.is_file() and _TEST_FILE_STEM.fullmatch(path.stem)):
        raise UserError(f"{path} is a test split. Use the train split as --dataset_name.")


def find_test_rows(examples: Sequence[Example]) -> dict[int, str]:
    """Return the index of each example that is a test row, with the reason.

    Only the test splits that are already on this machine are compared.
    """
    tasks = [find_task(name) for name in list_task_names()]
    return _find_judged_samples(examples, tasks) | _find_test_questions(examples, tasks)


def _find_judged_samples(examples: Sequence[Example], tasks: Sequence[TaskSpec]) -> dict[int, str]:
    column_sets = {
        frozenset(["response", *task.benchmark.required_verdict_columns]) for task in tasks
    }
    return {
        index: "this is a judged sample of an evaluation run."
        for index, example in enumerate(examples)
        if any(columns <= example.row.keys() for columns in column_sets)
    }


def _find_test_questions(examples: Sequence[Example], tasks: Sequence[TaskSpec]) -> dict[int, str]:
    """Match examples to test rows by question, and then by image, which is slower to hash."""
    indices_by_text = defaultdict(list)
    for index, example in enumerate(examples):
        indices_by_text[_normalize_text(example.question)].append(index)
    test_questions = [
        question
        for question in _iterate_test_questions(tasks)
        if question.normalized_text in indices_by_text
    ]
    candidates = {
        index: text
        for text in {question.normalized_text for question in test_questions}
        for index in indices_by_text[text]
    }

    paths = {path for question in test_questions for path in question.images}
    paths.update(path for index in candidates for path in examples[index].images)
    with ThreadPoolExecutor() as executor:
        pixel_hashes = dict(zip(paths, executor.map(_try_hash_pixels, paths), strict=True))

    task_names = {
        (question.normalized_text, key): question.task_name
        for question in reversed(test_questions)  # The first task that has a row names it.
        for key in _get_image_keys(question.row, question.images, pixel_hashes)
    }
    return {
        index: f"the test split of {task_names[text, key]} asks this about the same image."
        for index, text in candidates.items()
        for key in _get_image_keys(examples[index].row, examples[index].images, pixel_hashes)
        if (text, key) in task_names
    }


def _get_image_keys(
    row: Row, images: Sequence[str], pixel_hashes: Mapping[str, str | None]
) -> set[Hashable]:
    """Return what identifies a row's image: its pixels, and `image_id` together with `answer`."""
    keys: set[Hashable] = {pixel_hashes[image] for image in images if pixel_hashes[image]}
    if image_id := row.get_optional_text("image_id"):
        keys.add((image_id, _normalize_text(str(row.get("answer")))))
    return keys


def _iterate_test_questions(tasks: Sequence[TaskSpec]) -> Iterator[_TestQuestion]:
    """Yield each local test row with its bare question, and with its task's prompt."""
    rows_by_loader: dict[object, list[Row]] = {}
    for task in tasks:
        if task.load_split not in rows_by_loader:
            try:
                with _use_hub_offline():
                    rows_by_loader[task.load_split] = task.load_rows("test").rows
            except UserError:  # The split has not been downloaded.
                rows_by_loader[task.load_split] = []
        for row in rows_by_loader[task.load_split]:
            for text in {
                *map(_normalize_text, (row.get("question") or "", task.render_prompt(row)))
            }:
                yield _TestQuestion(task.name, row, text)


@contextmanager
def _use_hub_offline() -> Iterator[None]:
    was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline


def _normalize_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.replace("<image>", "").casefold()))


def _try_hash_pixels(path: str) -> str | None:
    try:
        return hash_image_pixels(path)
    except UserError:  # Only a test row's image can be unreadable here. Evaluation reports it.
        return None
