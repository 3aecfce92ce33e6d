"""The column names that readers know, and a user's mapping of those names to a file's."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError
from lmms_eval_tasks.data.row import normalize_column_name

ColumnMapping = Mapping[str, str]
"""The name that each of our columns has in a user's data."""

# Each benchmark declares further columns in its columns.toml.
_COMMON_COLUMNS = (
    "answer", "choice", "chosen", "completion", "image", "image_id", "images", "messages",
    "prompt", "question", "rejected", "response", "weight",
)  # fmt: skip
_MISSPELLING_SIMILARITY = 0.85


@dataclass(frozen=True)
class KnownColumns:
    """The columns that readers recognize.

    Attributes:
        names: Columns that are matched in any letter case. Other columns keep their spelling.
        path_suffixes: For each column that may hold a path, the suffixes that identify one.
    """

    names: frozenset[str]
    path_suffixes: Mapping[str, tuple[str, ...]]


@cache
def load_known_columns() -> KnownColumns:
    """Combine the common columns with each benchmark's columns.toml, importing no benchmark."""
    names = set(_COMMON_COLUMNS)
    path_suffixes: dict[str, tuple[str, ...]] = {}
    for path in sorted(Path(__file__).parents[1].glob("*/columns.toml")):
        declaration = tomllib.loads(path.read_text(encoding="utf-8"))
        names.update(declaration["columns"])
        for column, suffixes in declaration.get("path_suffixes", {}).items():
            path_suffixes[column] = (*path_suffixes.get(column, ()), *suffixes)
    return KnownColumns(frozenset(names), path_suffixes)


@lru_cache(maxsize=4096)
def resolve_column_name(name: str) -> str:
    """Return the standard spelling of a known column, and any other name unchanged."""
    normalized_name = normalize_column_name(name)
    return normalized_name if normalized_name in load_known_columns().names else name


def parse_column_mapping(assignments: Iterable[str], source: str = "--column") -> dict[str, str]:
    """Parse `OURS=THEIRS` assignments. `source` names their flag or variable in an error."""
    mapping: dict[str, str] = {}
    for assignment in assignments:
        target, _, given_name = (part.strip() for part in assignment.partition("="))
        if not target or not given_name:
            raise UserError(
                f"{source} must be OURS=THEIRS, such as response=prediction, got {assignment!r}."
            )
        if mapping.setdefault(resolve_column_name(target), given_name) != given_name:
            raise UserError(f"{source} assigns two columns to `{target}`.")
    return mapping


def check_target_columns(mapping: ColumnMapping) -> None:
    """Raise `UserError` for a misspelled target, which would leave an optional column unset."""
    known_names = load_known_columns().names
    for target in map(resolve_column_name, mapping):
        if target not in known_names and (
            matches := difflib.get_close_matches(target, known_names, 1, _MISSPELLING_SIMILARITY)
        ):
            raise UserError(
                f"In the column mapping, `{target}` is not one of our columns. Use `{matches[0]}`."
            )


def find_given_name(given_name: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that `given_name` means: itself, or else in another letter case."""
    normalized_name = normalize_column_name(given_name)
    matches = [name for name in names if normalize_column_name(name) == normalized_name]
    return given_name if given_name in matches else next(iter(matches), None)


def rename_columns(record: Mapping[str, Any], mapping: ColumnMapping) -> dict[str, Any]:
    """Apply `mapping`. A column that already has a target's name is kept as `input_NAME`."""
    source_by_target = {
        resolve_column_name(target): find_given_name(given_name, record)
        for target, given_name in mapping.items()
    }
    columns = {target: record[source] for target, source in source_by_target.items() if source}
    for name, value in record.items():
        if name not in source_by_target.values():
            resolved_name = resolve_column_name(name)
            columns[f"input_{resolved_name}" if resolved_name in source_by_target else name] = value
    return columns
