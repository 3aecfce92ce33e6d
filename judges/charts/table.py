"""Parse a CSV or Markdown table into `Evidence`, with a category per row of its wide layout."""

import io
import re
from collections import Counter
from itertools import product
from unicodedata import normalize

from pydantic import ValidationError

from faithful_core.errors import UserError, get_first_field_error
from faithful_core.tabular import CsvRow, CsvTable, convert_decimal_comma, parse_csv
from judges.charts.evidence import Evidence, Series
from judges.charts.text.dates import find_year
from judges.charts.text.numbers import parse_number

MAX_TABLE_CHARACTERS = 1_000_000

_MISSING = re.compile(r"nan|n/?a|none|null|#.*", re.IGNORECASE)
_TIME_HEADING = re.compile(r"year|date|day|month|quarter|time(?:[ _]period)?", re.IGNORECASE)
_INDEX_HEADING = re.compile(r"|unnamed: \d+|index", re.IGNORECASE)
_THOUSANDS_POINT = re.compile(r"(?<![\d.,])[1-9]\d{0,2}\.\d{3}(?![\d.,eE])")
_MARKDOWN_RULE = re.compile(r"\|? ?:?-+:? ?(?:\| ?:?-+:? ?)+\|?")
_MARKDOWN_SEPARATOR = re.compile(r"(?<!\\)\|")
_MARKDOWN_EMPHASIS = re.compile(r"^(\*\*|__|[*`])(.+)\1$")
_FOOTNOTE = re.compile(r"\*|(source|note)s?\b", re.IGNORECASE)


def read_table(text: str, title: str = "") -> Evidence:
    """Parse CSV or Markdown text into evidence.

    Args:
        text: The table, with labels in the first column and a series in each other column, or
            in long format, with a row for each value.
        title: The chart's title. Defaults to the lines above the header.

    Raises:
        UserError: If the table is malformed, ambiguous or too large.
    """
    if len(text) > MAX_TABLE_CHARACTERS:
        raise UserError(
            f"the table is {len(text):,} characters long, and the limit is {MAX_TABLE_CHARACTERS:,}"
        )
    text = text.removeprefix("\ufeff")
    sheet = _parse_markdown(text) or parse_csv(io.StringIO(text, newline=""))
    lines = [row for row in sheet.rows if not row.cells[0].startswith("```")]
    title_lines, rows = _split_title_and_rows(lines)
    rows, unit = _merge_header_rows(rows)
    header, *body = _move_labels_to_front(_drop_index_columns(rows))
    if sheet.has_decimal_commas([cell for row in body for cell in row[1:]]) or (
        sheet.separator == "\t" and _has_thousands_points(body)
    ):
        body = [[row[0], *map(convert_decimal_comma, row[1:])] for row in body]
    header, body, value_axis = _reshape_to_wide(header, body)
    columns = [c for c in range(1, len(header)) if not _is_text_column([row[c] for row in body])]
    if not any(parse_number(row[column]) for row in body for column in columns):
        raise UserError(
            "the table has no numeric cell: put labels in column 1 and a series in each other"
        )
    try:
        return Evidence(
            title=title or " ".join(title_lines),
            category_axis=header[0],
            value_axis=value_axis,
            unit=unit,
            categories=tuple(row[0] for row in body),
            series=tuple(
                Series(name=header[column], values=tuple(row[column] for row in body))
                for column in columns
            ),
        )
    except ValidationError as error:
        raise UserError(f"the table is too large: {get_first_field_error(error).message}") from None


def _parse_markdown(text: str) -> CsvTable | None:
    """Parse a pipe table and the lines above it, or return None if `text` has none."""
    lines = [(number, " ".join(line.split())) for number, line in enumerate(text.splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line and not line.startswith("```")]
    has_rule = any(_MARKDOWN_RULE.fullmatch(line) for _, line in lines)
    if not has_rule and not all("|" in line for _, line in lines):
        return None
    rows = []
    for number, line in lines:
        if not _MARKDOWN_RULE.fullmatch(line):
            content = line.removeprefix("|").removesuffix("|") if "|" in line else line.strip("# ")
            cells = (cell.strip() for cell in _MARKDOWN_SEPARATOR.split(content))
            texts = [_MARKDOWN_EMPHASIS.sub(r"\2", cell).replace("\\|", "|") for cell in cells]
            rows.append(CsvRow(number, texts))
    while rows and len(rows[-1].cells) == 1:  # prose below the table
        rows.pop()
    return CsvTable("|", rows)


def _split_title_and_rows(rows: list[CsvRow]) -> tuple[list[str], list[list[str]]]:
    """Return the title lines, and the padded rows without footnotes or empty columns."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths or len(rows) < 2:
        raise UserError("the table needs a header and a row, with a label and a value in each")
    width = widths.most_common(1)[0][0]
    first, last = 0, len(rows)
    while last - first > 2 and _is_title(rows[first].cells, rows[first + 1].cells, width):
        first += 1
    while last - first > 2 and _FOOTNOTE.match(rows[last - 1].cells[0]):
        if any(rows[last - 1].cells[1:]):
            break
        last -= 1
    width = len(rows[first].cells)
    for row in rows[first:last]:
        if any(cell.strip() for cell in row.cells[width:]):
            raise UserError(
                f"line {row.line} of the table has {len(row.cells)} cells and its header has "
                f"{width}: put quotes around a cell that contains the delimiter"
            )
    if width * len(rows) > MAX_TABLE_CHARACTERS:
        raise UserError(f"the table is too large: {len(rows):,} rows of {width:,} cells")
    table = [[" ".join(c.split()) for c in row.cells] + [""] * width for row in rows[first:last]]
    used_columns = [column for column in range(width) if any(row[column] for row in table)]
    title_lines = [", ".join(filter(None, map(str.strip, row.cells))) for row in rows[:first]]
    return title_lines, [[row[column] for column in used_columns] for row in table]


def _is_title(cells: list[str], next_cells: list[str], width: int) -> bool:
    has_one_cell = not any(cell.strip() for cell in cells[1:])
    return len(cells) == 1 or (
        (has_one_cell or len(cells) != width) and not any(map(_is_value, next_cells[1:]))
    )


def _is_value(cell: str) -> bool:
    """Return whether `cell` is a number and not a heading such as "2019" or "65 and older"."""
    return bool(parse_number(cell.replace(",", ""))) and not (
        find_year(cell) or re.search(r"[^\W\d]{2}|\+", cell)
    )


def _is_text_column(cells: list[str]) -> bool:
    """Return whether `cells` are names or remarks, as opposed to numbers or missing values."""
    return not any(map(parse_number, cells)) and any(
        re.search(r"[^\W\d]", cell) and not _MISSING.fullmatch(cell) for cell in cells
    )


def _merge_header_rows(rows: list[list[str]]) -> tuple[list[list[str]], str]:
    """Remove a heading above the header or a unit row below it. Return the rows and its text."""
    if len(rows) < 3 or len(rows[0]) < 2 or any(map(_is_value, rows[1][1:])):
        return rows, ""
    upper, lower, *body = rows
    if not lower[0]:
        return [upper, *body], " ".join(dict.fromkeys(filter(None, lower)))
    is_header = _is_text_column(lower[1:]) and (not upper[0] or _TIME_HEADING.fullmatch(lower[0]))
    if all(lower) and (is_header or not all(upper[1:])):
        return [lower, *body], " ".join(dict.fromkeys(filter(None, upper)))
    return rows, ""


def _drop_index_columns(rows: list[list[str]]) -> list[list[str]]:
    """Remove leading columns of row numbers, as pandas and R write them, if labels follow."""
    while len(rows[0]) > 2 and _INDEX_HEADING.fullmatch(rows[0][0]):
        header, *body = remaining_rows = [row[1:] for row in rows]
        are_row_numbers = all(row[0].isdecimal() for row in rows[1:]) and not all(
            find_year(row[0]) for row in rows[1:]
        )
        has_labels = any(_is_label_column(*column) for column in _list_columns(header, body))
        if not (are_row_numbers and has_labels):
            break
        rows = remaining_rows
    return rows


def _list_columns(header: list[str], body: list[list[str]]) -> list[tuple[str, list[str]]]:
    return [(heading, [row[index] for row in body]) for index, heading in enumerate(header)]


def _is_label_column(heading: str, cells: list[str]) -> bool:
    """Return whether a column has names or dates, as opposed to values."""
    has_dates = all(find_year(cell) and not _is_value(cell) for cell in cells)
    return _is_text_column(cells) or (has_dates and bool(_TIME_HEADING.fullmatch(heading)))


def _move_labels_to_front(rows: list[list[str]]) -> list[list[str]]:
    """Move the column of names or dates to index 0, if that column has values."""
    if len(rows[0]) < 2 or not all(_is_value(row[0]) for row in rows[1:]):
        return rows
    for column in range(1, len(rows[0])):
        names = [row[column] for row in rows[1:]]
        are_labels = _is_text_column(names) or _TIME_HEADING.fullmatch(rows[0][column])
        if are_labels and len(set(names)) == len(names) and all(names):
            return [[row[column], *row[:column], *row[column + 1 :]] for row in rows]
    return rows


def _has_thousands_points(body: list[list[str]]) -> bool:
    """Return whether 1.234 is 1234 in tab-separated cells, which spreadsheets write in any locale.

    It is if its column also has an integer, and 12.500 or a number like 980: a column of decimals
    would have 12.5 or 980.000.

    Raises:
        UserError: Every point is followed by three digits, and no column shows what that means.
    """
    columns = [list(filter(parse_number, cells)) for cells in list(zip(*body, strict=True))[1:]]
    marked_cells = [cell for cells in columns for cell in cells if re.search(r"[.,]\d", cell)]
    if not marked_cells or not all(map(_THOUSANDS_POINT.search, marked_cells)):
        return False
    for cells in columns:
        grouped = [match[0] for match in map(_THOUSANDS_POINT.search, cells) if match]
        integers = [re.sub(r"\D", "", cell) for cell in cells if not _THOUSANDS_POINT.search(cell)]
        longest = max(map(len, integers), default=0)
        if grouped and longest > 3:  # 1234 is written without a point
            return False
        if grouped and (longest == 3 or (longest and any(n.endswith("0") for n in grouped))):
            return True
    raise UserError(
        f"the point in {marked_cells[0]!r} could stand for thousands or decimals. Save the table "
        "with commas between its cells, and a point only before decimals"
    )


def _reshape_to_wide(
    header: list[str], body: list[list[str]]
) -> tuple[list[str], list[list[str]], str]:
    """Return the header, one row per category, and the value axis name, from any other layout."""
    if len(header) == 2 and _is_value(header[1]):  # no header
        return ["", ""], [header, *body], ""
    if len(body) == 1 and _is_value(body[0][0]):  # labels across the top
        return ["", ""], [list(pair) for pair in zip(header, body[0], strict=True)], ""
    if pivoted := _pivot_long_format(*_prepare_long_format(header, body)):
        return pivoted
    for index, (heading, cells) in enumerate(_list_columns(header, body)):
        # A label that all rows share, such as the year or the indicator, is no category or series.
        is_shared = len(header) > 2 and len(body) > 1 and len(set(cells)) == 1
        if is_shared and _is_label_column(heading, cells) and (index == 0 or find_year(cells[0])):
            new_header, *rows = ([*row[:index], *row[index + 1 :]] for row in (header, *body))
            if _is_label_column(new_header[0], [row[0] for row in rows]):
                new_header, rows, value_axis = _reshape_to_wide(new_header, rows)
                return new_header, rows, f"{value_axis} {cells[0]}".strip()
    return header, body, ""


def _prepare_long_format(
    header: list[str], body: list[list[str]]
) -> tuple[list[str], list[list[str]]]:
    """Move the longest names before a first column of values, and spell equal labels alike."""
    columns = _list_columns(header, body)
    text_columns = [column for column in columns if _is_text_column(column[1])]
    has_dates = any(_is_label_column(*column) for column in columns if column not in text_columns)
    if text_columns and has_dates and all(map(_is_value, columns[0][1])):
        names = max(text_columns, key=lambda column: len("".join(column[1])))
        columns.sort(key=lambda column: column is not names)
    cells_by_column = [
        _unify_spellings(cells) if _is_label_column(heading, cells) else cells
        for heading, cells in columns
    ]
    rows = [list(row) for row in zip(*cells_by_column, strict=True)]
    return [heading for heading, _ in columns], rows


def _unify_spellings(labels: list[str]) -> list[str]:
    """Give labels that differ in case, Unicode form or a final period their first spelling."""
    labels = [text[:-2] if text.endswith(".0") and find_year(text) else text for text in labels]
    spelling_by_key: dict[str, str] = {}
    return [
        spelling_by_key.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        for label in labels
    ]


def _pivot_long_format(
    header: list[str], body: list[list[str]]
) -> tuple[list[str], list[list[str]], str] | None:
    """Pivot a table whose rows are identified by a repeated category and a second label.

    Other label columns, such as a country code or a unit, are dropped. With several value columns,
    each series is named after the second label and the column.
    """
    categories = list(dict.fromkeys(row[0] for row in body))
    if len(categories) == len(body):
        return None
    label_columns = [
        column
        for column, (heading, cells) in enumerate(_list_columns(header, body))
        if column
        and (_is_label_column(heading, cells) or not any(map(_is_value, cells)))
        and not (column == len(header) - 1 and any(map(parse_number, cells)) and column > 1)
    ]
    value_columns = [column for column in range(1, len(header)) if column not in label_columns]
    for key_column in label_columns if value_columns else ():
        row_by_key = {(row[0], row[key_column]): row for row in body}
        names = list(dict.fromkeys(row[key_column] for row in body))
        if len(row_by_key) < len(body) or len(categories) * len(names) > 4 * len(body):
            continue
        empty_row, has_one_measure = [""] * len(header), len(value_columns) == 1
        series = list(product(names, value_columns))
        wide_header = [name if has_one_measure else f"{name} {header[c]}" for name, c in series]
        wide_body = [
            [category, *(row_by_key.get((category, name), empty_row)[c] for name, c in series)]
            for category in categories
        ]
        value_axis = header[value_columns[0]] if has_one_measure else ""
        return [header[0], *wide_header], wide_body, value_axis
    return None
