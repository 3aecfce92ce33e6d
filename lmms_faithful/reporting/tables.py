"""Result tables in Markdown, CSV and LaTeX. Cell text is escaped for each format."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Literal, Self

from faithful_core.files import write_outputs
from faithful_core.statistics import Estimate

TableFormat = Literal["markdown", "csv", "latex"]

_LATEX_ESCAPES = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # After `\\`, each would be parsed as its argument.
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
_SPREADSHEET_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass(frozen=True)
class NumericCell:
    """A value, optionally with its 95% interval or its standard deviation over seeds."""

    value: float
    low: float | None = None
    high: float | None = None
    sd: float | None = None
    bold: bool = False
    format_spec: str = ".2f"

    @classmethod
    def from_estimate(cls, estimate: Estimate, *, format_spec: str = ".2f") -> Self:
        """Create a cell with the value and the interval of `estimate`."""
        return cls(estimate.value, estimate.low, estimate.high, format_spec=format_spec)

    @classmethod
    def from_seeds(cls, estimates: Sequence[Estimate]) -> Self:
        """Create a cell with one seed's interval, or the mean and standard deviation of several."""
        if len(estimates) == 1:
            return cls.from_estimate(estimates[0])
        values = [estimate.value for estimate in estimates]
        return cls(fmean(values), sd=stdev(values))

    def to_text(self, bold_template: str) -> str:
        """Format the cell. A bold value is wrapped in `bold_template`, such as `**{}**`."""
        text = (bold_template if self.bold else "{}").format(format(self.value, self.format_spec))
        if self.sd is not None:
            return f"{text} ({self.sd:{self.format_spec}})"
        if self.low is not None and self.high is not None:
            return f"{text} [{self.low:{self.format_spec}}, {self.high:{self.format_spec}}]"
        return text


Cell = str | int | NumericCell | None
"""None is a missing value, such as a metric that has no observations."""


@dataclass(frozen=True)
class Table:
    """A captioned table. `name` is the stem of its file names."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def with_decimals(self, decimals: int) -> Self:
        """Return a copy whose numbers are displayed with `decimals` decimal places."""

        def convert_cell(cell: Cell) -> Cell:
            if not isinstance(cell, NumericCell):
                return cell
            return replace(cell, format_spec=re.sub(r"\.\d+", f".{decimals}", cell.format_spec))

        return replace(self, rows=[list(map(convert_cell, row)) for row in self.rows])

    def to_markdown(self) -> str:
        """Return the caption and a pipe table, padded so that it also reads in a terminal."""
        lines = self._format_cells(_escape_markdown, lambda cell: cell.to_text("**{}**"))
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        columns = list(zip(widths, self._find_numeric_columns(), strict=True))
        lines.insert(
            1, ["-" * (width - 1) + (":" if is_numeric else "-") for width, is_numeric in columns]
        )
        padded_lines = (
            " | ".join(
                text.rjust(width) if is_numeric else text.ljust(width)
                for text, (width, is_numeric) in zip(line, columns, strict=True)
            )
            for line in lines
        )
        body = "".join(f"| {line} |\n" for line in padded_lines)
        return f"{_escape_markdown(self.caption)}\n\n{body}"

    def to_latex(self) -> str:
        """Return a `table` environment, which requires the booktabs package."""
        lines = self._format_cells(_escape_latex, _format_latex_number)
        header, *body = (" & ".join(line) + r" \\" for line in lines)
        alignment = "".join("r" if numeric else "l" for numeric in self._find_numeric_columns())
        return "\n".join([
            r"\begin{table}", r"\centering", rf"\caption{{{_escape_latex(self.caption)}}}",
            rf"\label{{tab:{re.sub(r'[^A-Za-z0-9_]+', '-', self.name)}}}",
            rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body,
            r"\bottomrule", r"\end{tabular}", r"\end{table}", "",
        ])  # fmt: skip

    def to_csv(self) -> str:
        """Return CSV with unrounded numbers, and a column for each bound or standard deviation."""
        columns: list[list[object]] = []
        for index, name in enumerate(self.header):
            cells = [row[index] for row in self.rows]
            columns.append([_to_csv_value(cell) for cell in (name, *cells)])
            for field in ("low", "high", "sd"):
                values = [
                    getattr(cell, field) if isinstance(cell, NumericCell) else None
                    for cell in cells
                ]
                if any(value is not None for value in values):
                    columns.append([_to_csv_value(f"{name} {field}"), *values])
        buffer = io.StringIO()
        csv.writer(buffer).writerows(zip(*columns, strict=True))
        return buffer.getvalue()

    def _find_numeric_columns(self) -> list[bool]:
        return [
            any(isinstance(row[index], int | NumericCell) for row in self.rows)
            for index in range(len(self.header))
        ]

    def _format_cells(
        self, escape_text: Callable[[str], str], format_number: Callable[[NumericCell], str]
    ) -> list[list[str]]:
        """Return the text of every cell, with the header as the first row."""

        def format_cell(cell: Cell) -> str:
            if isinstance(cell, NumericCell):
                return format_number(cell)
            return "n/a" if cell is None else escape_text(str(cell))

        return [[format_cell(cell) for cell in row] for row in (self.header, *self.rows)]


def format_tables(tables: Iterable[Table], table_format: TableFormat = "markdown") -> str:
    """Return `tables` in `table_format`, separated by blank lines."""
    formatters = {"markdown": Table.to_markdown, "csv": Table.to_csv, "latex": Table.to_latex}
    return "\n".join(map(formatters[table_format], tables))


def render_tables(tables: Iterable[Table]) -> dict[str, str | bytes]:
    """Return the content of NAME.md, NAME.csv and NAME.tex of each table, by file name."""
    formatters = {"md": Table.to_markdown, "csv": Table.to_csv, "tex": Table.to_latex}
    return {
        f"{table.name}.{suffix}": format_table(table)
        for table in tables
        for suffix, format_table in formatters.items()
    }


def save_tables(tables: Iterable[Table], directory: Path) -> None:
    """Write the files of `render_tables` to `directory`."""
    write_outputs(directory, render_tables(tables))


def replace_unprintable(text: str) -> str:
    """Replace line breaks and control characters, such as terminal escapes, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", replace_unprintable(text))


def _escape_latex(text: str) -> str:
    return replace_unprintable(text).translate(_LATEX_ESCAPES)


def _format_latex_number(cell: NumericCell) -> str:
    return cell.to_text(r"\textbf{{{}}}").replace("-", "$-$")


def _to_csv_value(cell: Cell) -> object:
    """Return the cell's raw value. Text that a spreadsheet would evaluate gets a leading `'`."""
    if isinstance(cell, NumericCell):
        return cell.value
    is_formula = isinstance(cell, str) and _SPREADSHEET_FORMULA_PATTERN.match(cell)
    return f"'{cell}" if is_formula else cell
