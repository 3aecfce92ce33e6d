"""Load the runs that a command names, and decide which of them are comparable."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError
from lmms_eval_tasks.benchmark import Benchmark
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.registry import find_benchmark
from lmms_eval_tasks.runs import Run, RunRecord, find_run_directories, read_run, read_run_record

StrPath = str | PathLike[str]
RunSource = Run | StrPath

_logger = logging.getLogger(__name__)


def parse_named_paths(arguments: Iterable[str]) -> Iterator[Path | tuple[str, Path]]:
    """Yield a path for each argument, or a name and a path for `NAME=PATH` unless that exists."""
    for argument in arguments:
        name, _, path = argument.partition("=")
        is_named = name and path and not Path(argument).exists()
        yield (name, Path(path).expanduser()) if is_named else Path(argument)


def load_run(source: RunSource) -> Run:
    """Return `source` if it is a run, and else the only scored run at or under that path."""
    return source if isinstance(source, Run) else read_run(Path(source))


def load_scored_runs(source: RunSource) -> list[Run]:
    """Return every scored run at or under a path, such as an lmms-eval `--output_path`.

    Unscored runs are skipped with a warning. It is an error if there are only such runs.
    """
    if isinstance(source, Run):
        return [source]
    directories = find_run_directories(Path(source))
    scored = [path for path in directories if read_run_record(path).status == "scored"]
    runs = [read_run(directory) for directory in scored or directories]
    for directory in directories:
        if directory not in scored:
            _logger.warning("Skipping %s: it has no score.", directory)
    return runs


def get_model_name(run: Run) -> str:
    """Return the recorded model name, or else the name of the run directory."""
    return run.record.model or run.directory.resolve().name


def get_judge_identity(record: RunRecord) -> dict[str, Any]:
    """Return the judge's name and the settings that decide its verdicts, without its address."""
    return {**remove_server_addresses(record.judge_settings), "judge": record.judge}


def remove_server_addresses(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` without the key `server` at any depth."""
    return {
        name: remove_server_addresses(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if name != "server"
    }


def describe_judge_difference(first: RunRecord, second: RunRecord) -> str:
    """Describe how the judges of two runs with different judge identities differ."""
    if first.judge != second.judge:
        return f"{first.judge} and {second.judge}"
    first_identity, second_identity = get_judge_identity(first), get_judge_identity(second)
    changed_names = sorted(
        name
        for name in first_identity | second_identity
        if first_identity.get(name) != second_identity.get(name)
    )
    return f"{first.judge}, with other settings for {', '.join(changed_names)}"


def compute_row_keys(benchmark: Benchmark[Any], rows: Iterable[Row]) -> list[str]:
    """Return a key for each row, which is equal for rows with the same question and reference."""
    return [json.dumps(benchmark.get_row_identity(row), sort_keys=True) for row in rows]


def match_row_indices(first: Run, second: Run) -> list[int]:
    """Return, for each row of `second`, the index of the same row in `first`.

    Raises:
        UserError: The runs do not have the same rows.
    """
    message = f"Cannot pair {first.directory} with {second.directory}: they are on different rows"
    if first.record.benchmark != second.record.benchmark:
        raise UserError(f"{message}, of {first.record.task} and of {second.record.task}.")
    benchmark = find_benchmark(first.record.benchmark)
    indices_by_key = defaultdict(list)
    for index, key in reversed(list(enumerate(compute_row_keys(benchmark, first.samples)))):
        indices_by_key[key].append(index)
    second_keys = compute_row_keys(benchmark, second.samples)
    indices = [indices_by_key[key].pop() for key in second_keys if indices_by_key[key]]
    if not len(indices) == len(first.samples) == len(second.samples):
        raise UserError(
            f"{message}. They have {len(first.samples):,} and {len(second.samples):,}, of which "
            f"{len(indices):,} are in both. Evaluate both on the same data, with the same --limit."
        )
    return indices
