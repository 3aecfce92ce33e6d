"""The files that a training run writes beside its weights. This module does not import torch."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from faithful_core.errors import UserError, format_validation_error
from faithful_core.files import JsonlLog, write_atomically

TRAINING_FILE = "training.json"
METRICS_FILE = "metrics.jsonl"
COMPLETIONS_FILE = "completions.jsonl"


class TrainingRecord(BaseModel):
    """The content of `training.json`."""

    format: Literal[1] = 1
    trainer: str
    status: Literal["running", "stopped", "finished"] = "running"
    reason: str | None = None
    """The error message, if `status` is `stopped`."""
    model: str | None
    seed: int
    settings: dict[str, Any]
    """The flags that determine the weights, other than the seed."""
    examples: int = 0
    examples_hash: str = ""
    versions: dict[str, str] = {}
    best_step: int | None = None
    """The step with the best `--metric_for_best_model`, in a finished run that has one."""
    best_metric: float | None = None

    def save(self, directory: Path) -> None:
        """Write `training.json` atomically."""
        write_atomically(directory / TRAINING_FILE, self.model_dump_json(indent=2) + "\n")


def find_training_directories(root: Path) -> list[Path]:
    """Return the trainers' output directories at or under `root`."""
    return sorted(path.parent for path in root.rglob(TRAINING_FILE))


def read_training_record(directory: Path) -> TrainingRecord:
    """Read `training.json` from an output directory."""
    path = directory / TRAINING_FILE
    try:
        return TrainingRecord.model_validate_json(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise UserError(f"Cannot read {path}: {format_validation_error(error)}.") from None


def read_metrics(directory: Path) -> list[dict[str, float]]:
    """Return the lines of `metrics.jsonl`, or an empty list if no step has been logged."""
    return JsonlLog(directory / METRICS_FILE).read()


def truncate_logs(directory: Path, last_step: int) -> None:
    """Remove the log lines after `last_step`, which a resumed run writes again."""
    for filename in (METRICS_FILE, COMPLETIONS_FILE):
        JsonlLog(directory / filename).retain(lambda line: line["step"] <= last_step)
