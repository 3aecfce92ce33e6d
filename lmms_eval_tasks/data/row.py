"""A row of a data file, and a sample: a row with a response and its verdict."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Generic

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeVar

from faithful_core.errors import UserError, format_validation_error
from faithful_core.images import open_image

VerdictT = TypeVar("VerdictT", default=Any)
"""A benchmark's verdict: a dataclass whose fields are columns of `samples.jsonl`.

Classes inherit from `Generic` because type parameters have no defaults before Python 3.13.
"""


class Row(dict[str, Any]):
    """Column values by name. `location` names the file and the line, for error messages."""

    __slots__ = ("location",)

    def __init__(self, columns: Mapping[str, Any], location: str) -> None:
        super().__init__(columns)
        self.location = location

    def with_columns(self, /, **columns: Any) -> "Row":
        """Return a copy with `columns` added or replaced."""
        return Row({**self, **columns}, self.location)

    def make_error(self, cause: str) -> UserError:
        """Return an error whose message is this row's location followed by `cause`."""
        return UserError(f"{self.location}: {cause}")

    def get_optional_text(self, column: str) -> str | None:
        """Return `column` as text, or None if it is absent or null. 7.0 becomes "7"."""
        value = self.get(column)
        if value is None:
            return None
        if isinstance(value, list | dict):
            raise self.make_error(f"`{column}` must be text, not a {type(value).__name__}.")
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)

    def get_text(self, column: str) -> str:
        """Return `column` as stripped text. Raise `UserError` if it is absent or blank."""
        self.require_column(column)
        text = self.get_optional_text(column)
        if not text or not text.strip():
            raise self.make_error(f"`{column}` is empty.")
        return text.strip()

    def require_column(self, column: str) -> None:
        """Raise `UserError` if the row has no `column`. A null value is accepted."""
        if column not in self:
            raise self.make_error(f"there is no `{column}` column. Found: {', '.join(self)}.")


class Sample(Row, Generic[VerdictT]):
    """One line of `samples.jsonl`. A `Benchmark` creates it with `make_sample` or `parse_samples`.

    The columns are the stored form, and `verdict` is the typed form of the verdict columns.
    """

    __slots__ = ("_verdict", "_verdict_type")

    def __init__(
        self, row: Row, verdict_type: type[VerdictT], verdict: VerdictT | None = None
    ) -> None:
        super().__init__(row, row.location)
        self._verdict_type = verdict_type
        self._verdict = verdict

    @property
    def verdict(self) -> VerdictT:
        """The verdict of a judged sample. A stored one is parsed on first use.

        Raises:
            UserError: The columns hold no valid verdict, as in an unjudged sample.
        """
        if self._verdict is None:
            try:
                self._verdict = get_verdict_adapter(self._verdict_type).validate_python(self)
            except ValidationError as error:
                cause = format_validation_error(error)
                raise self.make_error(f"invalid verdict: {cause}.") from None
        return self._verdict

    def with_columns(self, /, **columns: Any) -> "Sample[VerdictT]":
        """Return a copy with `columns` added or replaced. Its verdict is parsed from them."""
        return Sample(super().with_columns(**columns), self._verdict_type)


_create_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def get_verdict_adapter(verdict_type: type[VerdictT]) -> TypeAdapter[VerdictT]:
    """Return the cached pydantic adapter that converts `verdict_type` to and from columns."""
    return _create_adapter(verdict_type)


def normalize_column_name(name: str) -> str:
    """Convert a column name to snake case: `Conflict Type` becomes `conflict_type`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def check_images(rows: Iterable[Row]) -> None:
    """Decode each distinct image once. Raise `UserError` for the first row with a bad image."""
    first_row_by_image: dict[str, Row] = {}
    for row in rows:
        first_row_by_image.setdefault(row.get_text("image"), row)

    def decode_image(row: Row) -> None:
        try:
            open_image(row["image"])
        except UserError as error:
            raise row.make_error(str(error)) from None

    with ThreadPoolExecutor() as executor:
        list(executor.map(decode_image, first_row_by_image.values()))


def require_columns(rows: Sequence[Row], columns: Iterable[str]) -> None:
    """Raise one `UserError` that names each of `columns` that no row has."""
    missing = [column for column in columns if not any(column in row for row in rows)]
    if missing:
        names = " and no ".join(f"`{column}`" for column in missing)
        raise rows[0].make_error(
            f"there is no {names} column. Found: {', '.join(rows[0])}. Map other names with "
            f"--column {missing[0]}=NAME, or with FAITHFUL_COLUMNS for a task."
        )
