import fcntl
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faithful_core.errors import UserError
from faithful_core.files import (
    JsonlLog,
    OutputConflictError,
    acquire_output_directory,
    format_json_line,
    lock_directory,
    open_for_atomic_write,
)


def test_failed_atomic_write_keeps_previous_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")

    def write_and_fail():
        with open_for_atomic_write(path) as file:
            file.write("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.txt", "old")]


def test_acquire_output_directory_checks_content_under_lock_and_yields_it(tmp_path):
    def check_content():
        # `flock` is called directly: after lmms-eval has run, filelock shares locks in a process.
        with (tmp_path / ".lock").open() as lock_file, pytest.raises(BlockingIOError):
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return "state"

    (tmp_path / ".a.partial").touch()
    with acquire_output_directory(tmp_path, check_content) as content:
        assert content == "state"
    assert list(tmp_path.iterdir()) == []


def test_acquire_output_directory_reports_conflict_and_releases_lock(tmp_path):
    def check_content():
        raise OutputConflictError("another run")

    with (
        pytest.raises(UserError) as raised,
        acquire_output_directory(tmp_path, check_content, flag="--output_dir"),
    ):
        pass
    assert str(raised.value) == f"{tmp_path} holds another run. Choose another --output_dir."
    with lock_directory(tmp_path):
        pass


@given(st.lists(st.lists(st.text(max_size=5), max_size=2), max_size=4), st.integers(0, 60))
def test_jsonl_log_keeps_complete_entries_after_truncation_at_any_byte(entries, size):
    with tempfile.TemporaryDirectory() as directory:
        log = JsonlLog(Path(directory) / "logs/log.jsonl")
        log.append(entries)
        log.path.write_bytes(log.path.read_bytes()[:size])
        complete_entries = [
            entry
            for count, entry in enumerate(entries, 1)
            if len("".join(map(format_json_line, entries[:count])).encode()) - 1 <= size
        ]
        assert log.read() == complete_entries
        log.append([{"lone surrogate": "\ud83d"}])
        assert log.read() == [*complete_entries, {"lone surrogate": "\ud83d"}]


def test_jsonl_log_rejects_invalid_inner_line_unless_told_to_skip(tmp_path):
    (path := tmp_path / "log.jsonl").write_text("\n[1]\n[2\n[3]")
    with pytest.raises(UserError, match=r"log\.jsonl: line 3 is not valid JSON"):
        JsonlLog(path).read()
    assert JsonlLog(path, skip_invalid_lines=True).read() == [[1], [3]]


def test_jsonl_log_retain_drops_other_entries(tmp_path):
    log = JsonlLog(tmp_path / "log.jsonl")
    log.append({"step": step} for step in range(4))
    log.retain(lambda entry: entry["step"] <= 1)
    assert log.read() == [{"step": 0}, {"step": 1}]


def test_deleted_jsonl_log_is_empty_and_not_recreated(tmp_path):
    log = JsonlLog(tmp_path / "log.jsonl")
    log.append([[1]])
    log.delete()
    log.retain(bool)
    assert (log.read(), log.path.exists()) == ([], False)
