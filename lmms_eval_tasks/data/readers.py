"""Read rows from a file, or from records in memory.

A format reader yields raw records with their positions. Each record then becomes a `Row`: known
columns get their standard names, paths become absolute, and embedded images become cached files.
"""

import hashlib
import io
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL.Image import Image

from faithful_core.errors import UserError
from faithful_core.files import write_atomically
from faithful_core.images import open_image
from judges.settings import read_settings
from lmms_eval_tasks.data.columns import (
    ColumnMapping,
    check_target_columns,
    find_given_name,
    load_known_columns,
    rename_columns,
    resolve_column_name,
)
from lmms_eval_tasks.data.formats import Records, enumerate_records, read_records
from lmms_eval_tasks.data.row import Row


def read_rows(path: Path, columns: ColumnMapping | None = None) -> list[Row]:
    """Read all rows of a file, whose suffix selects the format, and rename them by `columns`.

    Relative paths in the rows are resolved against the file's directory. Embedded images are
    written to the cache directory and replaced by their paths.

    Raises:
        UserError: The file is unreadable, malformed or empty, or lacks a column of `columns`.
    """
    return list(stream_rows(path, columns))


def stream_rows(path: Path, columns: ColumnMapping | None = None) -> Iterator[Row]:
    """Yield the rows of `read_rows`, for a caller that converts them and need not hold both."""
    records = read_records(path, columns or {})
    return _convert_records(records, str(path), path.absolute().parent, columns or {})


def convert_records_to_rows(
    records: Iterable[Mapping[str, Any]], columns: ColumnMapping | None = None
) -> list[Row]:
    """Convert records or a pandas DataFrame. Paths are relative to the working directory."""
    pandas = sys.modules.get("pandas")  # Without the module, `records` is no DataFrame.
    if pandas and isinstance(records, pandas.DataFrame):
        records = _convert_data_frame(records)
    rows = _convert_records(enumerate_records(records), "The given rows", Path.cwd(), columns or {})
    return list(rows)


def is_path(column: str, value: Any) -> bool:
    """Return whether `value`, a cell of the path column `column`, is a path and not content."""
    if not isinstance(value, str) or "\n" in value.strip():
        return False
    return value.rstrip().lower().endswith(load_known_columns().path_suffixes[column])


def _convert_data_frame(frame: Any) -> list[dict[str, Any]]:
    """Return the records with Python values. A named index becomes a column."""
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    return [
        {name: cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in record.items()}
        for record in frame.astype(object).where(frame.notna(), None).to_dict("records")
    ]


def _convert_records(
    records: Records, source_name: str, base_directory: Path, columns: ColumnMapping
) -> Iterator[Row]:
    check_target_columns(columns)
    image_directory = read_settings().cache_dir.expanduser().absolute() / "images"
    location = None
    given_names: dict[str, None] = {}
    for position, record in records:
        location = f"{source_name}, {position}"
        if not isinstance(record, Mapping):
            raise UserError(f"{location}: expected an object with named columns.")
        cells = {str(name): cell for name, cell in record.items()}
        if columns:
            given_names |= dict.fromkeys(cells)
            cells = rename_columns(cells, columns)
        yield _convert_record(cells, location, base_directory, image_directory)
    if location is None:
        raise UserError(f"{source_name}: there are no rows.")
    if missing := [name for name in columns.values() if not find_given_name(name, given_names)]:
        raise UserError(
            f"{source_name}: the column mapping names {', '.join(map(repr, missing))}, which no "
            f"row has. Found: {', '.join(given_names)}."
        )


def _convert_record(
    record: Mapping[str, Any], location: str, base_directory: Path, image_directory: Path
) -> Row:
    row = Row({}, location)
    for raw_name, value in record.items():
        if (name := resolve_column_name(raw_name)) in row:
            raise row.make_error(f"there are two `{name}` columns.")
        # pandas represents a missing value as NaN.
        row[name] = None if isinstance(value, float) and math.isnan(value) else value
    try:
        if row.get("image"):
            row["image"] = _resolve_image(row["image"], base_directory, image_directory)
        if isinstance(row.get("images"), list):
            row["images"] = [
                _resolve_image(image, base_directory, image_directory) for image in row["images"]
            ]
    except UserError as error:
        raise row.make_error(str(error)) from None
    for column in load_known_columns().path_suffixes:
        value = str(row[column]) if isinstance(row.get(column), Path) else row.get(column)
        if is_path(column, value):
            row[column] = _resolve_path(str(value), base_directory)
    return row


def _resolve_image(image: Any, base_directory: Path, image_directory: Path) -> str | None:
    """Return the path of `image`: a path, bytes, a `datasets` image record or a Pillow image."""
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("path")
    elif isinstance(image, Image):
        open_image(image).save(buffer := io.BytesIO(), "PNG", compress_level=1)
        image = buffer.getvalue()
    if not isinstance(image, bytes):
        return _resolve_path(str(image), base_directory) if image and str(image).strip() else None
    path = image_directory / hashlib.sha256(image).hexdigest()
    if not path.exists():
        write_atomically(path, image)
    return str(path)


def _resolve_path(raw_path: str, base_directory: Path) -> str:
    """Make `raw_path` absolute. A relative path may use Windows separators."""
    path = raw_path.strip()
    return str(base_directory / (path if path.startswith("/") else path.replace("\\", "/")))
