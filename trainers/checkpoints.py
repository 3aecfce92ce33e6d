"""Lock a trainer's output directory, and find the checkpoint to resume from."""

import json
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from httpx2 import HTTPError
from safetensors import SafetensorError

from faithful_core.errors import UserError
from faithful_core.files import OutputConflictError, acquire_output_directory
from lmms_eval_tasks.runs import RECORD_FILE
from trainers.records import METRICS_FILE, TRAINING_FILE, TrainingRecord, read_training_record

STATE_FILE = "trainer_state.json"

_RESULT_PATTERNS = (
    "checkpoint-*", "*.safetensors", "*.bin", "*config.json", METRICS_FILE, RECORD_FILE,
)  # fmt: skip
_DURATION_FLAGS = ("max_steps", "num_train_epochs")
# torch reports a failed write and a corrupt archive as RuntimeError.
_IO_ERRORS = (OSError, EOFError, RuntimeError, pickle.UnpicklingError, SafetensorError)


@dataclass(frozen=True)
class ResumePoint:
    """Where a run starts: at step 0, at `checkpoint`, or not at all because it has finished."""

    checkpoint: Path | None = None
    is_finished: bool = False


class OutputDirectory:
    """The `--output_dir` of a run. Only rank 0 acquires it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = ExitStack()

    def acquire(self, record: TrainingRecord, resume_from_checkpoint: str | None) -> ResumePoint:
        """Lock the directory until `release`, and return where the run starts.

        Args:
            record: The run that is about to start.
            resume_from_checkpoint: A checkpoint directory, or "true" for the last checkpoint.
                Either permits a change of `max_steps` and `num_train_epochs`.

        Raises:
            UserError: The directory is locked or holds another run, or the checkpoint is invalid.
        """
        requested = resume_from_checkpoint
        if requested is not None and requested.lower() == "false":
            requested = None
        is_finished = self._lock.enter_context(
            acquire_output_directory(
                self.path,
                lambda: self._check_content(record, allow_new_duration=requested is not None),
                flag="--output_dir",
            )
        )
        if requested is not None:
            return ResumePoint(self._resolve_checkpoint(requested, record))
        if is_finished:
            return ResumePoint(is_finished=True)
        return ResumePoint(find_last_checkpoint(self.path))

    def release(self) -> None:
        """Release the lock, if it is held."""
        self._lock.close()

    def _check_content(self, record: TrainingRecord, *, allow_new_duration: bool) -> bool:
        """Raise if the directory holds another run's results. Return whether the run finished."""
        if not (self.path / TRAINING_FILE).exists():
            for pattern in _RESULT_PATTERNS:
                if path := next(self.path.glob(pattern), None):
                    raise OutputConflictError(f"another run's {path.name}")
            return False
        stored = read_training_record(self.path)
        is_finished = stored.status == "finished"
        has_weights = is_finished or find_last_checkpoint(self.path) is not None
        if has_weights and (change := _describe_change(stored, record, allow_new_duration)):
            raise OutputConflictError(f"another run: {change}")
        return is_finished

    def _resolve_checkpoint(self, requested: str, record: TrainingRecord) -> Path:
        checkpoint = Path(requested)
        if requested.lower() == "true":
            if (last_checkpoint := find_last_checkpoint(self.path)) is None:
                raise UserError(
                    f"--resume_from_checkpoint: no checkpoint in {self.path} has a valid "
                    f"{STATE_FILE}."
                )
            checkpoint = last_checkpoint
        elif not _is_complete(checkpoint):
            raise UserError(f"--resume_from_checkpoint: {checkpoint} has no valid {STATE_FILE}.")
        if (checkpoint.parent / TRAINING_FILE).exists():
            stored = read_training_record(checkpoint.parent)
            if change := _describe_change(stored, record, allow_new_duration=True):
                raise UserError(
                    f"--resume_from_checkpoint: {checkpoint} belongs to another run: {change}."
                )
        return checkpoint


@contextmanager
def translate_checkpoint_errors(action: str, directory: Path | str) -> Iterator[None]:
    """Convert a failure to read or write weights to `UserError("Cannot ACTION DIRECTORY: ...")`."""
    try:
        yield
    except _IO_ERRORS as error:
        raise UserError(f"Cannot {action} {directory}: {error}") from error


def find_last_checkpoint(directory: Path) -> Path | None:
    """Return the complete checkpoint with the highest step, if there is one."""
    checkpoints = [
        path for path in directory.glob("checkpoint-*") if _parse_step(path) and _is_complete(path)
    ]
    return max(checkpoints, key=_parse_step, default=None)


def _parse_step(checkpoint: Path) -> int:
    suffix = checkpoint.name.removeprefix("checkpoint-")
    return int(suffix) if suffix.isdecimal() else 0


def _is_complete(checkpoint: Path) -> bool:
    """Return whether `STATE_FILE`, which is written last, is valid JSON."""
    try:
        return bool(json.loads((checkpoint / STATE_FILE).read_bytes()))
    except (OSError, ValueError):
        return False


def _describe_change(
    stored: TrainingRecord, requested: TrainingRecord, allow_new_duration: bool
) -> str | None:
    """Describe the first setting that prevents `requested` from resuming `stored`.

    A missing setting counts as None. A new setting must therefore be None or missing at its
    default, so that the runs of earlier releases still resume.
    """
    old, new = _get_run_identity(stored), _get_run_identity(requested)
    changed = [name for name in new | old if old.get(name) != new.get(name)]
    incompatible = [name for name in changed if name not in _DURATION_FLAGS]
    if not incompatible and (allow_new_duration or not changed):
        return None
    name = (incompatible or changed)[0]
    advice = "" if incompatible else " (to train it further, add --resume_from_checkpoint true)"
    return f"{name} is {old.get(name)} there and {new.get(name)} here{advice}"


def _get_run_identity(record: TrainingRecord) -> dict[str, Any]:
    return {
        "trainer": record.trainer,
        "seed": record.seed,
        **record.model_dump(mode="json")["settings"],
        "the training rows' hash": record.examples_hash[:12],
    }


@contextmanager
def translate_hub_errors(description: str) -> Iterator[None]:
    """Convert a failed request to the Hub to a `UserError` that includes `description`."""
    try:
        yield
    except (OSError, ValueError, HTTPError) as error:
        raise UserError(f"--push_to_hub: {description} The cause: {error}") from error
