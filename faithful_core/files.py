"""Atomic writes, directory locks and append-only logs that survive a kill or a full disk."""

import errno
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from faithful_core.errors import UserError

LOCK_FILE = ".lock"
OUTPUT_LOG_FILE = ".lmms-faithful-outputs.jsonl"

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DISK_FULL_ADVICE = "Free some space, and run the same command again."
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)
# JSON can hold a lone surrogate and UTF-8 cannot. This error handler writes its JSON escape.
_ESCAPE_SURROGATES = "backslashreplace"


class OutputConflictError(UserError):
    """An output directory holds other results. The message is a noun phrase that names them."""


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert any `OSError` to a `UserError` that names `path`."""
    try:
        yield
    except OSError as error:
        advice = f" {_DISK_FULL_ADVICE}" if error.errno in _DISK_FULL_ERRNOS else ""
        raise UserError(f"Cannot write {path}: {error.strerror or error}.{advice}") from error


@contextmanager
def translate_disk_full_error() -> Iterator[None]:
    """Convert a full disk to a `UserError`, even if a library's log or temporary file hit it."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        filename = error.filename or "a file"
        raise UserError(
            f"Cannot write {filename}: {error.strerror}. {_DISK_FULL_ADVICE}"
        ) from error


def ensure_writable_directory(directory: Path) -> None:
    """Create `directory`, and raise `UserError` unless a file can be written in it."""
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
            probe.write(b".")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, and remove the partial files of a killed command.

    The operating system releases the lock if the process dies.

    Raises:
        UserError: Another process holds the lock.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(directory / LOCK_FILE, timeout=0)
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another command is writing to {directory}. Wait for it to end."
            ) from None
    try:
        remove_partial_files(directory)
        yield
    finally:
        # Unlink before releasing: filelock does not grant a lock on a file that was removed.
        with suppress(OSError):
            (directory / LOCK_FILE).unlink()
        lock.release()


@contextmanager
def acquire_output_directory[Content](
    directory: Path, check_content: Callable[[], Content], *, flag: str = "--output"
) -> Iterator[Content]:
    """Lock `directory`, and check that writing to it overwrites no other results.

    Args:
        directory: The output directory. It is created if it does not exist.
        check_content: Called with the lock held. It raises `OutputConflictError` if the directory
            holds other results. Its return value, such as the state to resume, is yielded.
        flag: The option that selects the directory, for the error message.
    """
    with lock_directory(directory):
        try:
            content = check_content()
        except OutputConflictError as conflict:
            raise UserError(f"{directory} holds {conflict}. Choose another {flag}.") from None
        yield content


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files of interrupted atomic writes. The caller must hold the lock."""
    with translate_write_errors(directory):
        for partial_path in directory.glob(".*.partial"):
            partial_path.unlink(missing_ok=True)


@contextmanager
def open_for_atomic_write(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file that replaces `path` when the block succeeds. Parents are created."""
    partial_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial_path.open(
                "w", encoding="utf-8", errors=_ESCAPE_SURROGATES, newline=""
            ) as file:
                yield file
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to `path`, so that a reader sees either all of it or the previous file."""
    with open_for_atomic_write(path) as file:
        if isinstance(content, bytes):
            file.buffer.write(content)
        else:
            file.write(content)


def write_outputs(
    directory: Path, contents: Mapping[str, str | bytes], *, overwrite: bool = False
) -> list[Path]:
    """Write files that can be generated again, such as tables, and return their paths.

    A log in `directory` records the hash of each file, before the file is written.

    Args:
        directory: The output directory.
        contents: The content of each file, by its relative path.
        overwrite: Also replace files that are not in the log.

    Raises:
        UserError: A file exists that this function did not write, or that was edited since.
            Nothing is written.
    """
    encoded = {
        name: content.encode(errors=_ESCAPE_SURROGATES) if isinstance(content, str) else content
        for name, content in contents.items()
    }
    log = JsonlLog(directory / OUTPUT_LOG_FILE, skip_invalid_lines=True)
    with translate_write_errors(directory):
        logged = log.read() if log.path.exists() else []
        entries = [[name, hashlib.sha256(content).hexdigest()] for name, content in encoded.items()]
        for name in () if overwrite else encoded:
            if (path := directory / name).exists():
                entry = path.is_file() and [name, hashlib.sha256(path.read_bytes()).hexdigest()]
                if entry not in logged + entries:
                    raise make_overwrite_error(path)
    if new_entries := [entry for entry in entries if entry not in logged]:
        log.append(new_entries)
    for name, content in encoded.items():
        write_atomically(directory / name, content)
    return [directory / name for name in encoded]


def make_overwrite_error(path: Path) -> UserError:
    """Return the error for an output path that holds a user's file."""
    return UserError(
        f"{path} exists, and lmms-faithful did not write its content. Move or delete it, or "
        "choose another output path."
    )


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write `rows` to `path` atomically, one JSON object per line."""
    with open_for_atomic_write(path) as file:
        file.writelines(map(format_json_line, rows))


def format_json_line(value: Any) -> str:
    """Serialize `value` as one line of JSON. Types that JSON lacks are written with `str`."""
    return _JSON_ENCODER.encode(value) + "\n"


class JsonlLog:
    """An append-only file of JSON objects or arrays, one per line, with a single writer.

    A last line that was truncated by a kill or a full disk is ignored, and the next append
    removes it.

    Args:
        path: The file. It and its parents are created by the first append.
        skip_invalid_lines: Ignore invalid JSON on any line. By default it is an error.
    """

    def __init__(self, path: Path, *, skip_invalid_lines: bool = False) -> None:
        self.path = path
        self._skip_invalid_lines = skip_invalid_lines

    def read(self) -> list[Any]:
        """Return all entries, or an empty list if the file does not exist."""
        try:
            lines = self.path.read_bytes().split(b"\n")
        except FileNotFoundError:
            return []
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror}.") from None
        entries = []
        for line_number, line in enumerate(lines, 1):
            try:
                entries.append(json.loads(line))
            except ValueError as error:
                if line.strip() and line_number < len(lines) and not self._skip_invalid_lines:
                    raise UserError(
                        f"Cannot read {self.path}: line {line_number} is not valid JSON ({error})."
                    ) from None
        return entries

    def append(self, entries: Iterable[Any]) -> None:
        """Add `entries` at the end of the file."""
        text = "".join(map(format_json_line, entries))
        with translate_write_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                _repair_last_line(file)
                file.write(text.encode(errors=_ESCAPE_SURROGATES))

    def retain(self, predicate: Callable[[Any], bool]) -> None:
        """Atomically drop the entries for which `predicate` is false, if the file exists."""
        if self.path.exists():
            write_jsonl(self.path, filter(predicate, self.read()))

    def delete(self) -> None:
        """Remove the file, if it exists."""
        with translate_write_errors(self.path):
            self.path.unlink(missing_ok=True)


def _repair_last_line(file: BinaryIO) -> None:
    """Terminate an unterminated last line if it is valid JSON, and remove it otherwise."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - 1))
    if file.read(1) in (b"", b"\n"):
        return
    file.seek(0)
    last_line = file.read().rpartition(b"\n")[2]
    try:
        json.loads(last_line)
    except ValueError:
        file.truncate(size - len(last_line))
    else:
        file.write(b"\n")
