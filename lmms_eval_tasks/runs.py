"""The run directory, with `run.json` and `samples.jsonl`, which all later commands read."""

import json
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from faithful_core.errors import UserError, format_validation_error
from faithful_core.files import open_for_atomic_write, write_jsonl
from faithful_core.statistics import Estimate
from judges.base import Usage
from lmms_eval_tasks.data.formats import has_row_file_suffix
from lmms_eval_tasks.data.readers import stream_rows
from lmms_eval_tasks.data.row import Sample
from lmms_eval_tasks.registry import find_benchmark, list_task_names

FORMAT = 1
RECORD_FILE = "run.json"
SAMPLES_FILE = "samples.jsonl"

_RECORDED_PACKAGES = (
    "lmms-faithful",
    "lmms-eval",
    "litellm",
    "peft",
    "rouge-score",
    "torch",
    "transformers",
)


def get_installed_versions() -> dict[str, str]:
    """Return the versions of the packages that can affect responses, verdicts or metrics."""
    return {name: metadata.version(name) for name in _RECORDED_PACKAGES}


class DatasetRecord(BaseModel):
    """The data that a run was evaluated on."""

    name: str
    """A Hub ID, the name of a built-in sample, or the path or given name of custom data."""
    revision: str | None = None
    rows: int
    """The size of the complete split, regardless of the limit."""
    unavailable_rows: int = Field(default=0, exclude_if=lambda count: not count)
    """Rows of the published split that `rows` does not count, because their images are gone."""
    rows_hash: str
    """`Benchmark.hash_rows` of the rows in this run."""

    @property
    def is_custom(self) -> bool:
        """Whether the rows are a user's, and neither a task's Hub dataset nor a built-in sample."""
        return self.revision is None and self.name not in list_task_names()

    def describe_unavailable_rows(self) -> str:
        """Return a sentence that counts `unavailable_rows`, or "" if there are none."""
        if not self.unavailable_rows:
            return ""
        return (
            f"Unavailable images exclude {self.unavailable_rows:,} of the dataset's "
            f"{self.rows + self.unavailable_rows:,} rows."
        )


class GenerationRecord(BaseModel):
    """How the responses were generated."""

    backend: str
    model_args: dict[str, Any]
    prompt_hash: str
    system_instruction: str | None = None
    settings: dict[str, Any]
    """The generation settings that the task and `--gen_kwargs` requested."""
    effective_settings: dict[str, Any] | None = None
    """The settings that the backend really used, or None if they could not be observed."""
    seed: int | None = None
    path_arguments: list[str] | None = Field(default=None, exclude_if=lambda names: names is None)
    """The `model_args` that were local paths: `out/rl` could be a Hub id. None before 0.3.0."""

    def dump_request(self, *, with_seed: bool = True) -> str:
        """Serialize what was requested, without the fields that describe how it was resolved."""
        excluded = {"effective_settings", "path_arguments", *(() if with_seed else ("seed",))}
        return self.model_dump_json(exclude=excluded)


class RunRecord(BaseModel):
    """The content of `run.json`."""

    format: int = FORMAT
    status: Literal["unjudged", "failed", "scored"] = "unjudged"
    """Responses are saved as `unjudged`. A run with too many unjudged rows becomes `failed`."""
    task: str
    benchmark: str
    model: str | None
    judge: str | None = None
    metrics: dict[str, Estimate] = {}
    dataset: DatasetRecord
    limit: int | None = None
    offset: int = 0
    samples: int
    generation: GenerationRecord | None = None
    judge_settings: dict[str, Any] = {}
    evidence: dict[str, int] = {}
    """The number of samples judged on each source of evidence, such as `table`."""
    usage: Usage = Usage()
    versions: dict[str, str] = Field(default_factory=get_installed_versions)
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))

    @property
    def dataset_label(self) -> str:
        """The name under which results are published: the task's, unless the data is custom."""
        if not self.dataset.is_custom:
            return self.task
        path = PureWindowsPath(self.dataset.name)  # accepts both separators
        if has_row_file_suffix(path.name):
            return path.name if path.stem in list_task_names() else path.stem
        return path.name if path.anchor else self.dataset.name

    @property
    def escalation_judge(self) -> str | None:
        """The LLM that decided what the local judge could not, if there was one."""
        model: str | None = self.judge_settings.get("escalation", {}).get("model")
        return model

    @property
    def judge_name(self) -> str | None:
        """The judge as it is displayed, such as `local + openai/gpt-4o` under escalation."""
        return f"{self.judge} + {self.escalation_judge}" if self.escalation_judge else self.judge

    def has_same_inputs(self, other: "RunRecord") -> bool:
        """Return whether both runs requested responses to the same rows in the same way."""
        return self._get_inputs() == other._get_inputs()

    def format_resume_command(self, directory: Path) -> str:
        """Return the shell command that judges the unjudged rows of this run in `directory`."""
        judge_flags = ["--judge", self.judge] if self.judge else []
        command = shlex.join(
            ["lmms-faithful", "score", str(directory), *judge_flags, "--output", str(directory)]
        )
        if self.escalation_judge:
            return f"FAITHFUL_ESCALATION_JUDGE={shlex.quote(self.escalation_judge)} {command}"
        return command

    def _get_inputs(self) -> tuple[str, str, str | None]:
        request = self.generation.dump_request() if self.generation else None
        return self.benchmark, self.dataset.rows_hash, request


@dataclass(frozen=True)
class Run:
    """One model's responses to one task, with their verdicts and metrics.

    Attributes:
        directory: The run directory.
        record: The content of `run.json`.
        samples: The rows of `samples.jsonl`, in order.
    """

    directory: Path
    record: RunRecord
    samples: list[Sample[Any]]

    @property
    def metrics(self) -> dict[str, Estimate]:
        """Each metric's value, 95% interval and sample size, by name."""
        return self.record.metrics

    def save(self) -> None:
        """Write both files of the run directory.

        `run.json` is renamed into position last, so it never describes samples that are missing. It
        is written first, so a full disk leaves both files unchanged.
        """
        with open_for_atomic_write(self.directory / RECORD_FILE) as file:
            print(self.record.model_dump_json(indent=2), file=file, flush=True)
            write_jsonl(self.directory / SAMPLES_FILE, self.samples)


def find_run_directories(path: Path) -> list[Path]:
    """Return the run directories at or under `path`, such as an lmms-eval `--output_path`."""
    if path.name == RECORD_FILE:
        path = path.parent
    if (path / RECORD_FILE).is_file():
        return [path]
    directories = sorted(file.parent for file in path.rglob(RECORD_FILE))
    if not directories:
        raise UserError(f"{path}: found no run directory (one with a {RECORD_FILE}) in it.")
    return directories


def read_run_record(directory: Path) -> RunRecord:
    """Read and validate the `run.json` in `directory`."""
    path = directory / RECORD_FILE
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format") != FORMAT:
            raise UserError(
                f"{path}: its format is {content.get('format')}, and this version reads format "
                f"{FORMAT}. Upgrade lmms-faithful."
            )
        return RunRecord.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{path}: {format_validation_error(error)}.") from None
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: cannot read it ({error}).") from None


def read_run(path: Path, *, scored: bool = True) -> Run:
    """Read the only run at or under `path`.

    Args:
        path: A run directory, its `run.json`, or a directory above it.
        scored: Whether the run must have its metrics.

    Raises:
        UserError: There is no run or more than one, or the run is invalid or has no score.
    """
    directory, *other_directories = directories = find_run_directories(Path(path))
    if other_directories:
        listing = "".join(f"\n  {candidate}" for candidate in directories)
        raise UserError(f"{path} holds {len(directories)} runs. Name one of them:{listing}")
    record = read_run_record(directory)
    if scored and record.status != "scored":
        raise UserError(
            f"{directory}: this run has responses but no score. Finish it with "
            f"`{record.format_resume_command(directory)}`."
        )
    samples = find_benchmark(record.benchmark).parse_samples(stream_rows(directory / SAMPLES_FILE))
    if len(samples) != record.samples:
        raise UserError(
            f"{directory / SAMPLES_FILE}: it has {len(samples)} rows, but {RECORD_FILE} counts "
            f"{record.samples}."
        )
    return Run(directory, record, samples)
