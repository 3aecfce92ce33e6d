"""Evaluate one model on one task: validate before generation, then save, judge and print."""

import glob
import itertools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

from faithful_core.errors import UserError
from faithful_core.files import lock_directory, translate_write_errors
from faithful_core.hashing import hash_file, hash_json
from judges.settings import read_settings
from lmms_eval_tasks.data.row import Row, check_images
from lmms_eval_tasks.data.splits import Split
from lmms_eval_tasks.model_fingerprint import find_path_arguments
from lmms_eval_tasks.registry import TaskSpec
from lmms_eval_tasks.responses import Response, find_generation_failure
from lmms_eval_tasks.runs import (
    DatasetRecord,
    GenerationRecord,
    Run,
    RunRecord,
    read_run,
    read_run_record,
)
from lmms_eval_tasks.scoring import finalize_run, judge_responses
from lmms_eval_tasks.summary import print_summary


def hash_row_images(rows: Sequence[Row]) -> str:
    """Return a hash of the contents of the rows' images. Image paths do not affect it."""
    hashes: dict[str, str] = {}
    for row in rows:
        if (image := row.get_text("image")) not in hashes:
            if not Path(image).is_file():  # reading a pipe or a device may never end
                raise row.make_error(f"there is no image {image}.")
            try:
                hashes[image] = hash_file(Path(image))
            except UserError as error:
                raise row.make_error(str(error)) from None
    return hash_json([hashes[row["image"]] for row in rows])


class Evaluation:
    """The run of one task. Create it before loading the model: it validates images and judge.

    Args:
        spec: The task.
        split: The task's rows.
        row_indices: The rows of `split` to evaluate.
        judged: Whether the responses are to be judged, or only saved.
        has_launcher: Whether lmms-eval starts the judge's server after generation.
    """

    def __init__(
        self,
        spec: TaskSpec,
        split: Split,
        row_indices: range,
        *,
        judged: bool,
        has_launcher: bool = False,
    ) -> None:
        if not row_indices:
            raise UserError(
                f"--offset must be below the {len(split.rows)} rows of {spec.name}, got "
                f"{row_indices.start}."
            )
        self._benchmark = spec.benchmark
        self._rows = {index: split.rows[index] for index in row_indices}
        rows = list(self._rows.values())
        check_images(rows)
        settings = read_settings()
        self._scorer = spec.benchmark.create_scorer(settings) if judged else None
        is_server_pending = has_launcher and (settings.llm_judge or settings.llm_vision_judge)
        if self._scorer and not is_server_pending:
            self._scorer.check(rows)
        self._record = RunRecord(
            task=spec.name,
            benchmark=spec.benchmark.name,
            model=None,
            judge=settings.judge if judged else None,
            judge_settings=self._scorer.describe() if self._scorer else {},
            dataset=DatasetRecord(
                name=split.dataset,
                revision=split.revision,
                rows=len(split.rows),
                unavailable_rows=split.unavailable_rows,
                rows_hash=spec.benchmark.hash_rows(rows),
            ),
            limit=len(rows) if row_indices.stop < len(split.rows) else None,
            offset=row_indices.start,
            samples=len(rows),
        )

    def save_responses(
        self,
        responses: Mapping[int, Response],
        *,
        model: str,
        generation: GenerationRecord,
        parent_directory: Path,
        locks: ExitStack,
    ) -> Run:
        """Save the responses as an unjudged run, in a new directory or an unfinished one.

        Args:
            responses: The response to each row, by the row's index in the split.
            model: The model name to record.
            generation: How the responses were generated.
            parent_directory: The directory that holds the model's run directories.
            locks: Receives the lock on the run directory.
        """
        path_arguments = find_path_arguments(generation.model_args)
        generation = generation.model_copy(update={"path_arguments": path_arguments})
        record = self._record.model_copy(update={"model": model, "generation": generation})
        samples = self._benchmark.parse_samples(
            [row.with_columns(**responses[index].to_columns()) for index, row in self._rows.items()]
        )
        directory = _acquire_unfinished_directory(parent_directory, record, samples, locks)
        if directory is None:
            directory = _create_run_directory(parent_directory, record.task)
            locks.enter_context(lock_directory(directory))
        self._run = Run(directory, record, samples)
        self._run.save()
        return self._run

    def judge_responses(self) -> Run:
        """Judge the saved responses if the evaluation has a judge, and print a summary."""
        run = self._run
        if self._scorer:
            judgements = judge_responses(self._scorer, run.samples)
            run.record.usage = self._scorer.usage
            run = finalize_run(run, self._benchmark, judgements)
        print_summary(run)
        return run


def _acquire_unfinished_directory(
    parent_directory: Path, record: RunRecord, samples: Sequence[Row], locks: ExitStack
) -> Path | None:
    """Find and lock an unscored run of the same evaluation, whose responses `samples` all keep."""

    def is_unfinished(existing: RunRecord) -> bool:
        was_judging = existing.status != "scored" and bool(existing.judge and record.judge)
        return was_judging and existing.model == record.model and existing.has_same_inputs(record)

    for directory in sorted(parent_directory.glob(f"{glob.escape(record.task)}_*/")):
        with suppress(UserError), ExitStack() as lock:  # not a run, or locked by another command
            if not is_unfinished(read_run_record(directory)):
                continue
            lock.enter_context(lock_directory(directory))
            existing_run = read_run(directory, scored=False)
            if is_unfinished(existing_run.record) and all(
                find_generation_failure(old) or old["response"] == new["response"]
                for old, new in zip(existing_run.samples, samples, strict=True)
            ):
                locks.enter_context(lock.pop_all())
                return directory
    return None


def _create_run_directory(parent_directory: Path, task_name: str) -> Path:
    stem = f"{task_name}_{datetime.now():%Y%m%d_%H%M%S}"
    for attempt in itertools.count(1):
        directory = parent_directory / (stem if attempt == 1 else f"{stem}_{attempt}")
        with translate_write_errors(directory), suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
    return directory
