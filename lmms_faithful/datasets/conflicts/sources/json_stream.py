"""Stream validated records from a JSON file that is too large to load."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated, Any

import ijson
from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from faithful_core.errors import UserError, format_validation_error

Id = Annotated[str, BeforeValidator(lambda value: str(value).strip().removesuffix(".0"))]
"""An identifier, normalized so that 7, 7.0 and "7" are equal."""

RECORD_CONFIG = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def stream_events(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Yield ijson's parser events: a prefix, an event name and a value."""
    with _open_json(path) as file:
        yield from ijson.parse(file)


def stream_array[Record](path: Path, record_type: type[Record], key: str = "") -> Iterator[Record]:
    """Yield the records of the array under the top-level `key`, or of the top-level array."""
    adapter = TypeAdapter(record_type)
    with _open_json(path) as file:
        records = ijson.items(file, f"{key}.item" if key else "item", use_float=True)
        for number, record in enumerate(records, 1):
            yield _validate_record(adapter, record, path, f"{key} entry {number}".strip())


def stream_mapping[Record](path: Path, record_type: type[Record]) -> Iterator[tuple[str, Record]]:
    """Yield the image ids and the records of the top-level object."""
    adapter = TypeAdapter(record_type)
    with _open_json(path) as file:
        for image_id, record in ijson.kvitems(file, "", use_float=True):
            yield image_id, _validate_record(adapter, record, path, f"image {image_id}")


def _validate_record[Record](
    adapter: TypeAdapter[Record], record: Any, path: Path, location: str
) -> Record:
    try:
        return adapter.validate_python(record)
    except ValidationError as error:
        raise UserError(f"{path}, {location}: {format_validation_error(error)}.") from None


@contextmanager
def _open_json(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` after any byte order mark, and convert read and parse errors to `UserError`."""
    try:
        with path.open("rb") as file:
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(0)
            yield file
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = (
            error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        )
        detail = " ".join(str(cause).split("(right here)")[0].split())
        raise UserError(f"{path} is not one complete JSON document in UTF-8: {detail}") from None
