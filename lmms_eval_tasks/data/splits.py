"""Load one split of a dataset from the Hugging Face Hub or from disk."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from faithful_core.errors import UserError
from lmms_eval_tasks.data.columns import ColumnMapping, parse_column_mapping
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.data.row import Row

SplitName = Literal["train", "test"]

COLUMNS_VARIABLE = "FAITHFUL_COLUMNS"

_FILE_PATTERNS = (
    "{split}/data-*.arrow",
    "{split}/*.parquet",
    "data/{split}-*.parquet",
    "{split}-*.parquet",
    "{split}.parquet",
    "{split}.jsonl",
    "{split}.json",
    "{split}.csv",
    "{split}.xlsx",
    "{split}.feather",
)


@dataclass(frozen=True)
class Split:
    """The rows of one split.

    Attributes:
        dataset: A Hub id, a path, or the name of a built-in sample.
        revision: The commit of a downloaded dataset.
        unavailable_rows: The number of rows that are left out because their images are gone.
    """

    rows: list[Row]
    dataset: str
    revision: str | None = None
    unavailable_rows: int = 0


def load_hub_or_local_split(
    dataset: str, revision: str | None, path_variable: str, split: SplitName
) -> Split:
    """Load from the path in the environment variable `path_variable`, or else from the Hub."""
    if path := os.environ.get(path_variable):
        return load_local_split(Path(path), split, read_column_mapping())
    try:
        return load_hub_split(dataset, revision, split)
    except UserError as error:
        raise UserError(f"{error}\nTo use a copy on disk, set {path_variable}.") from error


def read_column_mapping() -> ColumnMapping:
    """Parse `FAITHFUL_COLUMNS`, the comma-separated `OURS=THEIRS` of a task's local data."""
    assignments = os.environ.get(COLUMNS_VARIABLE, "").split(",")
    return parse_column_mapping(filter(str.strip, assignments), COLUMNS_VARIABLE)


def load_local_split(path: Path, split: SplitName, columns: ColumnMapping | None = None) -> Split:
    """Load a file, a `save_to_disk` dataset, or a directory laid out as a Hub repository."""
    path = path.expanduser()
    if not path.exists():
        raise UserError(f"{path}: there is no such file or directory.")
    return Split(_read_split_rows(path, split, columns), str(path.resolve()))


def load_hub_split(
    dataset: str, revision: str | None, split: SplitName, columns: ColumnMapping | None = None
) -> Split:
    """Download and read the files of `split`. Other splits are not downloaded."""
    import httpx2
    from huggingface_hub import snapshot_download

    patterns = _format_file_patterns(split)
    try:
        snapshot_directory = Path(
            snapshot_download(
                dataset, repo_type="dataset", revision=revision, allow_patterns=patterns
            )
        )
    except (OSError, ValueError, httpx2.HTTPError) as error:
        raise UserError(f"Cannot download the dataset {dataset}: {error}") from error
    rows = _read_split_rows(snapshot_directory, split, columns)
    return Split(rows, dataset, revision=snapshot_directory.name)


def _format_file_patterns(split: SplitName) -> list[str]:
    return [pattern.format(split=split) for pattern in _FILE_PATTERNS]


def _read_split_rows(path: Path, split: SplitName, columns: ColumnMapping | None) -> list[Row]:
    if path.is_file():
        return read_rows(path, columns)
    patterns = _format_file_patterns(split)
    for pattern in (*patterns, "data-*.arrow"):  # `path` may be the directory of one saved split
        if shard_paths := sorted(path.glob(pattern)):
            return [row for shard_path in shard_paths for row in read_rows(shard_path, columns)]
    raise UserError(f"{path}: found no {split} split. Expected one of: {', '.join(patterns)}.")
