"""Read and check the training and validation rows, and select the examples to use."""

import logging
import random
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from faithful_core.distributed import gather_and_run_on_main_process
from faithful_core.errors import UserError
from faithful_core.hashing import hash_json
from lmms_eval_tasks.data.columns import parse_column_mapping
from lmms_eval_tasks.data.row import Row, check_images
from lmms_eval_tasks.data.splits import SplitName, load_hub_split, load_local_split
from lmms_eval_tasks.registry import (
    TaskSpec,
    detect_benchmark,
    find_task,
    list_benchmarks,
    list_task_names,
)
from trainers.config import TrainingConfig
from trainers.data.batch_sampler import group_indices_by_image
from trainers.data.decontamination import find_test_rows, reject_test_path
from trainers.data.examples import Example, PromptFormatter, build_prompt_examples
from trainers.data.holdout import group_by_shared_image, sample_groups

_HUB_ID = re.compile(r"\w[\w.-]*/(?!.*\.(jsonl?|[ct]sv|parquet|arrow)$)[\w.-]+", re.IGNORECASE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetFormat:
    """How a trainer converts rows to examples."""

    build_examples: Callable[[Row, PromptFormatter], list[Example]]
    preprocess_rows: Callable[[list[Row]], list[Row]] = list


@dataclass(frozen=True)
class ValidationData:
    """The validation set.

    Attributes:
        examples: The examples in the trainer's format, for its loss.
        prompts: One example per row, to generate a response to.
        task: The task whose metrics are computed, or None for none.
    """

    examples: Sequence[Example]
    prompts: Sequence[Example]
    task: TaskSpec | None


@dataclass(frozen=True)
class TrainingData:
    """The examples to train on, whose weights average 1, and the validation set."""

    examples: Sequence[Example]
    validation: ValidationData | None = None


def load_training_data(config: TrainingConfig, dataset_format: DatasetFormat) -> TrainingData:
    """Read, check and select the rows of `--dataset_name` and of the validation set.

    Every rank must call this. All get the same examples, or the same error.
    """
    dataset_name = str(config.dataset_name)
    rows, is_published = _read_training_rows(dataset_name, config)
    task_name = config.task or (dataset_name if dataset_name in list_task_names() else None)
    validation = None
    if config.eval_fraction is not None:
        rows, held_out = _hold_out_rows(rows, config.eval_fraction, config.data_seed or 0)
        validation = _build_validation(held_out, is_published, task_name, config, dataset_format)
    examples = _build_examples(rows, task_name, dataset_format)
    block_size = config.row_block_size
    examples = _select_examples(_arrange_in_pairs(examples) if block_size > 1 else examples, config)
    if not examples:
        raise UserError(
            f"{dataset_name}: no row is left to train on. Check the `weight` column and "
            "--clean_ratio."
        )
    leaked_indices = gather_and_run_on_main_process(
        [], lambda _: _validate_examples(examples, is_published)
    )
    leaked_blocks = {index // block_size for index in leaked_indices}
    examples = [
        one for index, one in enumerate(examples) if index // block_size not in leaked_blocks
    ]
    if config.eval_dataset_name is not None:
        validation = _load_validation(config.eval_dataset_name, task_name, config, dataset_format)
        prompts = validation.prompts
        gather_and_run_on_main_process([], lambda _: _warn_of_shared_images(examples, prompts))
    return TrainingData(_normalize_weights(examples, config.clean_weight), validation)


def derive_preference_rows(rows: list[Row]) -> list[Row]:
    """Add `chosen` and `rejected` to paired conflict and clean rows, unless a row has either.

    Each row's answer is chosen over that of the other row in its pair.
    """
    if any("chosen" in row or "rejected" in row for row in rows):
        return rows
    preference_rows = []
    for pair in _find_pair_indices(rows):
        for index, other_index in (pair, pair[::-1]):
            chosen, rejected = rows[index].get_text("answer"), rows[other_index].get_text("answer")
            if chosen != rejected:
                preference_rows.append(rows[index].with_columns(chosen=chosen, rejected=rejected))
    if preference_rows and len(preference_rows) < len(rows):
        logger.warning(
            "Dropped %d rows that have no paired row with a different answer.",
            len(rows) - len(preference_rows),
        )
    return preference_rows or rows


def hash_examples(examples: Sequence[Example]) -> str:
    """Return a hash of the examples' text, weights and image paths, for `training.json`."""
    return hash_json(
        [
            [example.messages, example.responses, example.weight, str(example.row.get("answer"))]
            for example in examples
        ]
    )


def _read_training_rows(dataset_name: str, config: TrainingConfig) -> tuple[list[Row], bool]:
    split = config.dataset_train_split
    if split.lower().startswith("test"):
        raise UserError(f"--dataset_train_split {split}: training on a test split is not allowed.")
    if dataset_name in list_task_names():
        if split != "train":
            raise UserError(
                f"--dataset_train_split must be train for the task {dataset_name}, got {split}."
            )
    elif (path := Path(dataset_name).expanduser()).exists():
        reject_test_path(path)
    return _read_rows("--dataset_name", dataset_name, split, config)


def _read_rows(
    flag: str, dataset_name: str, split: str, config: TrainingConfig
) -> tuple[list[Row], bool]:
    """Return the rows, and whether they are a published split instead of the user's files."""
    split_name, columns = cast(SplitName, split), parse_column_mapping(config.column or ())
    if dataset_name in list_task_names():
        return find_task(dataset_name).load_rows(split_name).rows, True
    if (path := Path(dataset_name).expanduser()).exists():
        return load_local_split(path, split_name, columns).rows, False
    if _HUB_ID.fullmatch(dataset_name):
        return load_hub_split(dataset_name, None, split_name, columns).rows, True
    raise UserError(
        f"{flag} {dataset_name} is not a file, a directory, a Hub id or one of the tasks: "
        f"{', '.join(list_task_names())}."
    )


def _build_examples(
    rows: list[Row], task_name: str | None, dataset_format: DatasetFormat
) -> list[Example]:
    format_prompt = _get_prompt_formatter(task_name)
    return [
        example
        for row in dataset_format.preprocess_rows(rows)
        for example in dataset_format.build_examples(row, format_prompt)
        if example.weight
    ]


def _group_rows_by_image(rows: Sequence[Row]) -> list[list[int]]:
    prompts = [build_prompt_examples(row, _get_prompt_formatter("none"))[0] for row in rows]
    return gather_and_run_on_main_process([], lambda _: group_by_shared_image(prompts))


def _hold_out_rows(rows: list[Row], fraction: float, seed: int) -> tuple[list[Row], list[Row]]:
    """Return the training rows and the validation rows, which share no image."""
    groups = _group_rows_by_image(rows)
    held_out = sample_groups(groups, max(round(fraction * len(rows)), 1), seed)
    remaining = sorted(set(range(len(rows))).difference(held_out))
    if not remaining:
        raise UserError(
            f"--eval_fraction {fraction} leaves no row to train on. Rows are split by image, and "
            f"the image count is {len(groups)}."
        )
    return [rows[index] for index in remaining], [rows[index] for index in held_out]


def _load_validation(
    dataset_name: str, task_name: str | None, config: TrainingConfig, dataset_format: DatasetFormat
) -> ValidationData:
    """Load `--eval_dataset_name`. `task_name` is the task of the training rows."""
    is_task = dataset_name in list_task_names()
    split = config.eval_dataset_split or ("test" if is_task else "validation")
    if is_task:
        config.check_flag("eval_dataset_split", split in ("train", "test"), "train or test")
    rows, is_published = _read_rows("--eval_dataset_name", dataset_name, split, config)
    if is_task and not config.task:
        task_name = dataset_name
    elif (
        not config.task
        and task_name
        and find_task(task_name).benchmark is not detect_benchmark(rows[0])
    ):
        task_name = None
    is_train_split = is_published and not split.lower().startswith("test")
    return _build_validation(rows, is_train_split, task_name, config, dataset_format)


def _build_validation(
    rows: list[Row],
    drops_test_rows: bool,
    task_name: str | None,
    config: TrainingConfig,
    dataset_format: DatasetFormat,
) -> ValidationData:
    """Sample and check the validation rows. `drops_test_rows` applies to a published split."""
    if config.max_eval_samples is not None:
        groups, seed = _group_rows_by_image(rows), config.data_seed or 0
        rows = [rows[index] for index in sample_groups(groups, config.max_eval_samples, seed)]
    prompts = _build_examples(rows, task_name, DatasetFormat(build_prompt_examples))
    leaked_indices = gather_and_run_on_main_process(
        [], lambda _: _validate_prompts(prompts, drops_test_rows, config)
    )
    prompts = [prompt for index, prompt in enumerate(prompts) if index not in leaked_indices]
    examples = _build_examples([prompt.row for prompt in prompts], task_name, dataset_format)
    if not examples:
        raise UserError("No validation row is left. Check the `weight` column.")
    task = _select_validation_task(prompts, task_name) if config.eval_task_metrics else None
    return ValidationData(_normalize_weights(examples, config.clean_weight), prompts, task)


def _select_validation_task(prompts: Sequence[Example], task_name: str | None) -> TaskSpec | None:
    """Return the task whose judge and token limit apply, or None if no row has a reference."""
    if task_name and task_name.lower() != "none":
        return find_task(task_name)
    benchmark = detect_benchmark(prompts[0].row)
    columns = ("answer", *benchmark.marker_columns)
    if not any(
        prompt.row.get(column) not in (None, "") for prompt in prompts for column in columns
    ):
        logger.warning("No validation row has an `answer`, so no task's metrics are computed.")
        return None
    tasks = [task for task in map(find_task, list_task_names()) if task.benchmark is benchmark]
    return max(tasks, key=lambda task: task.generation["max_new_tokens"])


def _validate_prompts(
    prompts: Sequence[Example], drops_test_rows: bool, config: TrainingConfig
) -> set[int]:
    """Decode every image, and return the indices of the validation prompts to drop.

    Test rows may be monitored, but they must not select a checkpoint or stop the run.
    """
    _check_example_images(prompts)
    reasons = find_test_rows(prompts)
    if not reasons:
        return set()
    if drops_test_rows and len(reasons) < len(prompts):
        logger.warning("Dropped %d validation rows that are also in a test split.", len(reasons))
        return set(reasons)
    summary = f"{len(reasons)} of the {len(prompts)} validation rows are a benchmark's test rows"
    if config.metric_for_best_model:
        raise UserError(
            f"{summary}, so selecting a model by {config.metric_for_best_model} would inflate its "
            "test score. Use --eval_fraction, or other rows as --eval_dataset_name."
        )
    logger.warning("%s. A checkpoint that is chosen by them has an inflated test score.", summary)
    return set()


def _warn_of_shared_images(examples: Sequence[Example], prompts: Sequence[Example]) -> None:
    shared_count = sum(
        index >= len(examples)
        for group in group_by_shared_image([*examples, *prompts])
        if group[0] < len(examples)
        for index in group
    )
    if shared_count:
        logger.warning(
            "%d of the %d validation rows have an image that is also trained on.",
            *(shared_count, len(prompts)),
        )


def _get_prompt_formatter(task_name: str | None) -> PromptFormatter:
    if task_name is None:
        return lambda row: find_task(detect_benchmark(row).default_task).render_prompt(row)
    if task_name.lower() == "none":
        return lambda row: str(row["question"])
    return find_task(task_name).render_prompt


def _is_conflict(example: Example) -> bool:
    return any(benchmark.is_conflict(example.row) for benchmark in list_benchmarks())


def _find_pair_indices(rows: Sequence[Row]) -> list[tuple[int, int]]:
    """Return the index of each conflict row and of its paired clean row."""
    pairs = (pair for benchmark in list_benchmarks() for pair in benchmark.find_pair_indices(rows))
    return list(dict.fromkeys(pairs))  # Two benchmarks may pair rows in the same way.


def _arrange_in_pairs(examples: list[Example]) -> list[Example]:
    """Return each conflict example followed by its paired clean example, without the others."""
    pairs = _find_pair_indices([example.row for example in examples])
    if not pairs:
        raise UserError(
            "--pair_reward: the rows have no pairs. A pair is a conflict row and a clean row with "
            "the same image, and the same `pair_id` if there is one."
        )
    if unpaired_count := len(examples) - 2 * len(pairs):
        logger.warning("--pair_reward: dropped %d rows that have no paired row.", unpaired_count)
    return [examples[index] for pair in pairs for index in pair]


def _select_examples(examples: list[Example], config: TrainingConfig) -> list[Example]:
    """Apply `--clean_ratio` and `--max_samples`, and keep the examples in their order."""
    rng = random.Random(config.shuffle_seed)
    clean_indices = [index for index, example in enumerate(examples) if not _is_conflict(example)]
    conflict_count = len(examples) - len(clean_indices)
    if config.clean_ratio is not None:
        excess_count = max(0, len(clean_indices) - round(config.clean_ratio * conflict_count))
        dropped_indices = set(rng.sample(clean_indices, excess_count))
        examples = [
            example for index, example in enumerate(examples) if index not in dropped_indices
        ]
    if conflict_count and conflict_count == len(examples):
        logger.warning(
            "Every row is a conflict. Without clean rows, a model learns to refuse every question."
        )
    if config.max_samples is None:
        return examples
    images = [example.images for example in examples]
    groups = group_indices_by_image(images, config.rows_per_image, config.row_block_size)
    rng.shuffle(groups)
    kept_indices = [index for group in groups for index in group][: config.max_samples]
    return [examples[index] for index in sorted(kept_indices)]


def _normalize_weights(examples: Sequence[Example], clean_weight: float) -> list[Example]:
    """Scale the weights of clean rows by `clean_weight`, then all weights to a mean of 1."""
    weights = [
        example.weight * (1 if _is_conflict(example) else clean_weight) for example in examples
    ]
    mean_weight = statistics.fmean(weights)
    return [
        replace(example, weight=weight / mean_weight)
        for example, weight in zip(examples, weights, strict=True)
    ]


def _check_example_images(examples: Sequence[Example]) -> None:
    check_images(
        example.row.with_columns(image=image) for example in examples for image in example.images
    )


def _validate_examples(examples: Sequence[Example], is_published: bool) -> set[int]:
    """Decode every image, and return the indices of the examples that are in a test split.

    Such examples are an error in the user's own files, or if no other example remains.
    """
    _check_example_images(examples)
    reasons = find_test_rows(examples)
    if reasons and (not is_published or len(reasons) == len(examples)):
        index, reason = min(reasons.items())
        raise examples[index].row.make_error(
            f"{reason} {len(reasons)} of these {len(examples)} examples are a benchmark's test "
            "rows, which must not be trained on. Remove them, or use the train split."
        )
    if reasons:
        logger.warning("Dropped %d rows that are also in a test split.", len(reasons))
    return set(reasons)
