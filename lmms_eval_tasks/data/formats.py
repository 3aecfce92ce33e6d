"""Read raw records from JSON, CSV, XLSX, Parquet and Arrow files."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

import charset_normalizer

from faithful_core.errors import UserError
from faithful_core.tabular import CsvRow, CsvTable, convert_decimal_comma, parse_csv
from lmms_eval_tasks.data.columns import (
    ColumnMapping,
    load_known_columns,
    rename_columns,
    resolve_column_name,
)

MAX_LINE_BYTES = 50_000_000
MAX_JSON_BYTES = 200_000_000
MAX_SPREADSHEET_BYTES = 500_000_000

Records = Iterator[tuple[str, Any]]
"""Raw records, each after its position in the source, such as "line 3"."""

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NUMERIC_COLUMNS = ("answer", "weight")
# An object with one of these is a row or a table of columns, and not a wrapper around rows.
_ROW_COLUMNS = frozenset(["answer", "doc_id", "messages", "question", "response"])

_ROWS_PER_BATCH = 64
_MAX_TITLE_ROWS = 50
_MAX_COLUMN_NAME_LENGTH = 100
_ARROW_FILE_MAGIC = b"ARROW1"
_JSON_DOCUMENT_START = re.compile(rb"\s*(\[|\{[ \t]*[\r\n])")
# The lookahead excludes "2019,2020", which is two years.
_NUMERIC_CELL = re.compile(r"(?!\d{4},\d{4}$)[-+\u2212]?\d[\d. \u00a0\u202f]{0,30}(,\d+)?\s?[%€]?")


class _FileError(UserError):
    """An error whose message already names the file."""


def read_records(path: Path, columns: ColumnMapping) -> Records:
    """Yield the records of a file. `columns` only helps to locate them: nothing is renamed."""
    read_format = _READER_BY_SUFFIX.get(path.suffix.lower())
    if read_format is None:
        raise UserError(f"{path}: unsupported file type. Use {', '.join(_READER_BY_SUFFIX)}.")
    try:
        yield from read_format(path, columns)
    except _FileError:
        raise
    except UserError as error:
        raise UserError(f"{path}, {error}.") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from error


def has_row_file_suffix(name: str) -> bool:
    """Return whether `name` ends in the suffix of a format that `read_records` reads."""
    return name.lower().endswith(tuple(_READER_BY_SUFFIX))


def enumerate_records(records: Iterable[Any]) -> Records:
    """Give each record its row number as its position."""
    return ((f"row {row_number}", record) for row_number, record in enumerate(records, 1))


def read_text_file(path: Path, max_bytes: int) -> str:
    """Read a UTF-8, UTF-16 or Windows-1252 file of at most `max_bytes`, or raise `UserError`."""
    _check_size(path, max_bytes)
    try:
        # At its default threshold, the library rejects valid text that has many symbols.
        matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=100)
    except OSError as error:
        raise _FileError(f"cannot read {path}: {error.strerror}.") from None
    # The library's ranking can put Windows-1252 first for valid UTF-8 with rare characters.
    match = max(matches, key=lambda match: "utf_8" in match.could_be_from_charset, default=None)
    if match is None:
        raise _FileError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    return str(match)


def _check_size(path: Path, max_bytes: int) -> None:
    try:
        if not path.is_file():
            raise _FileError(f"there is no file {path}.")
        if path.stat().st_size > max_bytes:
            raise _FileError(f"{path} is over {max_bytes:,} bytes.")
    except OSError as error:
        raise _FileError(f"cannot read {path}: {error.strerror}.") from None


def _find_known_columns(names: Iterable[str], columns: ColumnMapping) -> frozenset[str]:
    """Return the known columns among `names`, after `columns` has been applied."""
    short_names = dict.fromkeys(name for name in names if len(name) < _MAX_COLUMN_NAME_LENGTH)
    resolved_names = map(resolve_column_name, rename_columns(short_names, columns))
    return (load_known_columns().names | _ROW_COLUMNS).intersection(resolved_names)


# JSON


def _read_json(path: Path, columns: ColumnMapping) -> Records:
    """Read a JSON document or JSON Lines. `datasets` and pandas use both suffixes for both."""
    with path.open("rb") as file:
        first_bytes = file.read(1000).removeprefix(codecs.BOM_UTF8)
    if _JSON_DOCUMENT_START.match(first_bytes):
        document = _parse_json(read_text_file(path, MAX_JSON_BYTES), first_line_number=1)
        yield from enumerate_records(_find_json_rows(document, columns) or [document])
        return
    records = (
        (f"line {line_number}", _parse_json(line.rstrip(), line_number))
        for line_number, line in enumerate(_read_utf8_lines(path), 1)
        if line.strip()
    )
    first_records = list(islice(records, 2))
    if len(first_records) == 1 and (rows := _find_json_rows(first_records[0][1], columns)):
        yield from enumerate_records(rows)
    else:
        yield from chain(first_records, records)


def _find_json_rows(document: Any, columns: ColumnMapping) -> list[Any] | None:
    """Return the rows of an array, of a wrapped array or of any pandas orient with column names.

    The result is None if `document` is itself a row.
    """
    if document == []:
        raise UserError("line 1: there are no rows")
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and bool(_find_known_columns(value, columns))

    values = document.values()
    if _find_known_columns(document, columns) & _ROW_COLUMNS:
        return _transpose_json_columns(document) if "messages" not in document else None
    names, table = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(table, list):  # orient="split"
        if not all(isinstance(cells, list) and len(cells) == len(names) for cells in table):
            raise UserError(f"`data`: each row must be an array of {len(names)} values")
        return [dict(zip(map(str, names), cells, strict=True)) for cells in table]
    if all(map(is_row, values)):  # orient="index"
        return list(values)
    arrays = {
        name: value
        for name, value in document.items()
        if isinstance(value, list) and value and is_row(value[0])
    }
    if len(arrays) > 1:
        raise UserError(f"{' and '.join(map(repr, arrays))} are arrays of rows. Keep only one")
    return next(iter(arrays.values()), None)


def _transpose_json_columns(document: dict[str, Any]) -> list[Any] | None:
    """Return the rows of an object whose every value is a column, as an object or an array."""
    if not all(isinstance(column, dict | list) for column in document.values()):
        return None
    cells_by_name = {
        name: column if isinstance(column, dict) else dict(enumerate(column))
        for name, column in document.items()
    }
    if len({len(column) for column in document.values() if isinstance(column, list)}) > 1:
        return None
    indices = dict.fromkeys(chain.from_iterable(cells_by_name.values()))
    return [{name: cells.get(index) for name, cells in cells_by_name.items()} for index in indices]


def _read_utf8_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file with their terminators, which may be LF, CRLF or CR."""
    line_number = 1
    with path.open("rb") as file:
        while chunk := file.readline(MAX_LINE_BYTES + 1):
            if len(chunk) > MAX_LINE_BYTES:
                raise UserError(f"line {line_number}: the line is over {MAX_LINE_BYTES:,} bytes")
            for line in chunk.splitlines(keepends=True):
                try:
                    yield line.decode("utf-8-sig")
                except UnicodeDecodeError:
                    raise UserError(
                        f"line {line_number}: this is not UTF-8. Save the file as UTF-8"
                    ) from None
                line_number += 1


def _parse_json(text: str, first_line_number: int) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)  # pandas writes NaN for null
    except json.JSONDecodeError as error:
        raise UserError(
            f"line {first_line_number + error.lineno - 1}: invalid JSON ({error.msg}, at column "
            f"{error.colno}). Write one array of rows, or one row per line"
        ) from None
    except (RecursionError, ValueError):
        raise UserError(
            f"line {first_line_number}: the JSON is nested too deeply, or a number is too long"
        ) from None


# Spreadsheets


def _read_csv(path: Path, columns: ColumnMapping) -> Records:
    # Each part of concatenated files may begin with a byte order mark.
    text = read_text_file(path, MAX_SPREADSHEET_BYTES)
    lines = re.finditer(r"\ufeff?([^\r\n]+(?:\r\n?|\n)?|\r\n?|\n)", text)
    table = parse_csv(line[1] for line in lines)
    names, data_rows = _split_header(path, table.rows, columns)
    for line_number, cells in data_rows:
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(
                f"line {line_number}: {len(cells)} cells, but the header has {len(names)}. Quote "
                "a cell that contains the separator, and keep the separator before an empty cell"
            )
    index_by_name = rename_columns({name: index for index, name in enumerate(names)}, columns)
    _convert_decimal_commas(
        CsvTable(table.separator, data_rows),
        {resolve_column_name(name): index for name, index in index_by_name.items()},
    )
    return (
        (f"line {line_number}", dict(zip(names, cells, strict=False)))
        for line_number, cells in data_rows
    )


def _read_xlsx(path: Path, columns: ColumnMapping) -> Records:
    """Read the one visible sheet that has a header, with each formula's stored value."""
    from zipfile import BadZipFile

    import openpyxl

    _check_size(path, MAX_SPREADSHEET_BYTES)
    try:
        with path.open("rb") as file:
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            rows_by_sheet = {
                sheet.title: _read_sheet_rows(sheet)
                for sheet in workbook.worksheets
                if sheet.sheet_state == "visible"
            }
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise _FileError(f"{path}: the file is corrupt or has another format ({error}).") from None
    titles = [
        title
        for title, rows in rows_by_sheet.items()
        if any(len(_find_known_columns(row.cells, columns)) > 1 for row in rows[:_MAX_TITLE_ROWS])
    ]
    if len(titles) > 1:
        raise UserError(f"the sheets {' and '.join(map(repr, titles))} have rows. Keep only one")
    rows = rows_by_sheet[titles[0]] if titles else next(iter(rows_by_sheet.values()), [])
    names, data_rows = _split_header(path, rows, columns)
    for row_number, cells in data_rows:
        padded_cells = cells + [""] * (len(names) - len(cells))
        yield f"row {row_number}", dict(zip(names, padded_cells, strict=False))


def _read_sheet_rows(sheet: Any) -> list[CsvRow]:
    sheet.reset_dimensions()  # Some programs record a range that omits cells.
    rows = (
        CsvRow(row_number, [_format_xlsx_cell(cell) for cell in cells])
        for row_number, cells in enumerate(sheet.iter_rows(), 1)
    )
    return [row for row in rows if any(map(str.strip, row.cells))]


def _format_xlsx_cell(cell: Any) -> str:
    """Return the text of a cell. A spreadsheet stores the typed text "45%" as the number 0.45."""
    from openpyxl.utils.escape import unescape

    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value)
        case int() | float() if re.sub(r'".*?"|\\.', "", cell.number_format).count("%"):
            return f"{100 * value:.15g}%"
        case float():
            return f"{value:.15g}"
        case datetime() if value.time() == time():
            return str(value.date())
    return str(unescape(str(value)))


def _split_header(
    path: Path, rows: Sequence[CsvRow], columns: ColumnMapping
) -> tuple[list[str], list[CsvRow]]:
    """Return the column names and the data rows.

    The header is the row, among the first, that names the most known columns.
    """

    def count_known_columns(row: CsvRow) -> int:
        return len(_find_known_columns(row.cells, columns))

    header = max(rows[:_MAX_TITLE_ROWS], key=count_known_columns, default=None)
    if header is None or not count_known_columns(header):
        first_row = f" The first row is {', '.join(header.cells)[:200]!r}." if header else ""
        raise _FileError(
            f"{path}: no header row names a column such as `question` or `response`.{first_row} "
            "If the columns have other names, map them with --column OURS=THEIRS."
        )
    column_count = max(number for number, name in enumerate(header.cells, 1) if name.strip())
    names = [
        name.strip() or f"column {number}"
        for number, name in enumerate(header.cells[:column_count], 1)
    ]
    if len(set(names)) < column_count:
        raise UserError(f"line {header.line}: the header names a column twice: {', '.join(names)}")
    # Rows above the header are titles, and concatenated files repeat the header.
    return names, [row for row in rows if row.line > header.line and row.cells != header.cells]


def _convert_decimal_commas(table: CsvTable, index_by_column: dict[str, int]) -> None:
    """Rewrite numeric cells in place, if a spreadsheet saved `table` with decimal commas."""

    def find_numeric_cells(*columns: str) -> list[tuple[list[str], int]]:
        indices = [index for name, index in index_by_column.items() if name in columns]
        return [
            (row.cells, index)
            for row in table.rows
            for index in indices
            if _NUMERIC_CELL.fullmatch(row.cells[index].strip())
        ]

    numeric_cells = find_numeric_cells(*_NUMERIC_COLUMNS)
    if table.has_decimal_commas_among_lists([cells[index] for cells, index in numeric_cells]):
        # The spreadsheet did not reformat a response that has no comma.
        numeric_cells += [
            (cells, index) for cells, index in find_numeric_cells("response") if "," in cells[index]
        ]
        for cells, index in numeric_cells:
            cells[index] = convert_decimal_comma(cells[index])


# Columnar formats


def _read_columnar(path: Path, _: ColumnMapping) -> Records:
    """Read a Parquet file, an Arrow (Feather) file or an Arrow stream in batches."""
    import pyarrow
    from pyarrow import ipc, parquet

    try:
        with pyarrow.OSFile(str(path)) as file:
            if path.suffix.lower() == ".parquet":
                batches = parquet.ParquetFile(file).iter_batches(_ROWS_PER_BATCH)
            elif file.read_at(len(_ARROW_FILE_MAGIC), 0) == _ARROW_FILE_MAGIC:
                reader = ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                batches = ipc.open_stream(file)
            yield from enumerate_records(
                record for batch in batches for record in batch.to_pylist()
            )
    except pyarrow.ArrowException as error:
        raise _FileError(f"{path}: the file is corrupt or has another format ({error}).") from None


_READER_BY_SUFFIX: dict[str, Callable[[Path, ColumnMapping], Records]] = {
    ".jsonl": _read_json,
    ".json": _read_json,
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".txt": _read_csv,
    ".xlsx": _read_xlsx,
    ".parquet": _read_columnar,
    ".arrow": _read_columnar,
    ".feather": _read_columnar,
}
