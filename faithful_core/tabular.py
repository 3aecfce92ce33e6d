"""Parse CSV as spreadsheets export it, with any common separator and either decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from faithful_core.errors import UserError

MAX_CELL_CHARACTERS = 20_000_000

# On a tie the earlier one wins: a comma inside a cell is far more common than a tab or a semicolon.
_SEPARATORS = "\t;,"
_LINES_TO_SNIFF = 2_000

_DECIMAL_COMMA = re.compile(
    r"\d,(\d{1,2}|\d{4,})(?![\d,.])|\d\.\d{3}(,\d|\.\d{3})|(?<![\d,])(0|\d{4,}),\d"
)
_DECIMAL_POINT = re.compile(
    r"\d\.(\d{1,2}|\d{4,})(?![\d,.])|\d,\d{3}[.,]\d|(?<![\d.])(0|\d{4,})\.\d"
)
_INTEGER_PAIR = re.compile(r"[-+\u2212]?[1-9]\d*,[1-9]\d*")
_AMBIGUOUS_NUMBER = re.compile(r"\d[.,]\d{3}")

csv.field_size_limit(MAX_CELL_CHARACTERS)


class CsvRow(NamedTuple):
    """The cells of a row, and the number of the line on which it starts."""

    line: int
    cells: list[str]


class CsvTable(NamedTuple):
    """The detected separator and the non-empty rows of a CSV file."""

    separator: str
    rows: list[CsvRow]

    def has_decimal_commas(self, numbers: Sequence[str]) -> bool:
        """Return whether the cells in `numbers` use a decimal comma.

        Raises:
            UserError: The separator is a semicolon, and all marks are ambiguous, as in 1.200.
        """
        has_comma = any(map(_DECIMAL_COMMA.search, numbers))
        has_point = any(map(_DECIMAL_POINT.search, numbers))
        ambiguous = next(filter(_AMBIGUOUS_NUMBER.search, numbers), None)
        if ambiguous and self.separator == ";" and not has_comma and not has_point:
            raise self._make_ambiguity_error(ambiguous)
        return has_comma and not has_point

    def has_decimal_commas_among_lists(self, cells: Sequence[str]) -> bool:
        """Like `has_decimal_commas`, for cells in which `10,20` may be a list of two integers.

        Raises:
            UserError: Only such cells suggest a decimal comma, and they are too few to decide
                what a number such as 1,250 means.
        """
        if not self.has_decimal_commas(cells):
            return False
        comma_cells = {cell.strip() for cell in cells if _DECIMAL_COMMA.search(cell)}
        if not all(map(_INTEGER_PAIR.fullmatch, comma_cells)):
            return True
        other_cells = (cell for cell in cells if cell.strip() not in comma_cells)
        ambiguous = next(filter(_AMBIGUOUS_NUMBER.search, other_cells), None)
        if self.separator == ";":  # the separator of locales with a decimal comma
            if ambiguous and len(comma_cells) == 1:
                raise self._make_ambiguity_error(ambiguous)
            return True
        # A spreadsheet writes no trailing zero in a decimal fraction by default.
        fraction_count = sum(not cell.endswith("0") for cell in comma_cells)
        if ambiguous and fraction_count > 1:
            raise self._make_ambiguity_error(ambiguous)
        return fraction_count > 0 and not ambiguous

    def _make_ambiguity_error(self, number: str) -> UserError:
        cell = _remove_whitespace(number)
        line = next(row.line for row in self.rows if cell in map(_remove_whitespace, row.cells))
        return UserError(
            f"line {line}: the mark in {number!r} could stand for thousands or decimals. "
            "Save the file with commas between its cells, and a decimal point in its numbers"
        )


def parse_csv(lines: Iterable[str]) -> CsvTable:
    """Detect the separator and parse `lines`, which must include their line endings."""
    remaining_lines = iter(lines)
    first_lines = list(islice(remaining_lines, _LINES_TO_SNIFF))
    separator = max(_SEPARATORS, key=lambda candidate: _score_separator(first_lines, candidate))
    reader = csv.reader(
        chain(first_lines, remaining_lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells[0].strip().lower() != "sep=":
                rows.append(CsvRow(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"line {line}: a cell is over {MAX_CELL_CHARACTERS:,} characters long"
            ) from None
        raise UserError(f"line {line}: a quoted cell is not closed properly ({error})") from None
    return CsvTable(separator, rows)


def convert_decimal_comma(number: str) -> str:
    """Convert a number such as 1.200,5 or 1 200,5 to 1200.5."""
    ungrouped = re.sub(r"(?<=\d)(\.(?=\d)|\s(?=\d{3}(?!\d)))", "", number)
    return re.sub(r"(?<=\d),(?=\d)", ".", ungrouped)


def _score_separator(lines: list[str], separator: str) -> int:
    """Count the lines in rows of the most common width, when they are split at `separator`.

    Lines are counted instead of rows because one quoted cell may contain a table.
    """
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line_count_by_width: Counter[int] = Counter()
    previous_line = 0
    with suppress(csv.Error):  # `parse_csv` reports the error
        for cells in reader:
            if len(cells) > 1:
                line_count_by_width[len(cells)] += reader.line_num - previous_line
            previous_line = reader.line_num
    return max(line_count_by_width.values(), default=0)


def _remove_whitespace(cell: str) -> str:
    return "".join(cell.split())
