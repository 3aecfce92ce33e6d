import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from faithful_core.errors import UserError
from judges.cache import VerdictCache

WRITER = """
import pathlib, sys
from judges.cache import VerdictCache
for number in range(40):
    VerdictCache(pathlib.Path(sys.argv[1])).put_many({f"{sys.argv[2]}{number}": number})
"""


def test_concurrent_writers_lose_no_entries(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    expected = {f"{name}{number}": number for name in "abc" for number in range(40)}
    assert VerdictCache(tmp_path).get_many([*expected, "absent"]) == expected


def test_corrupt_cache_is_reported_and_not_modified(tmp_path):
    cache = VerdictCache(tmp_path)
    cache.path.write_text("not a database" * 100)
    with pytest.raises(UserError, match=r"verdicts\.sqlite.*corrupt"):
        cache.get_many(["key"])
    assert cache.path.read_text() == "not a database" * 100


@pytest.mark.parametrize("value", ["'[0.5,'", "NULL", "x'ff00fe'"])
def test_corrupt_value_is_reported(tmp_path, value):
    cache = VerdictCache(tmp_path)
    cache.put_many({"key": 1})
    with closing(sqlite3.connect(cache.path)) as database, database:
        database.execute(f"UPDATE verdicts SET value = {value}")
    with pytest.raises(UserError, match="corrupt"):
        cache.get_many(["key"])


def test_truncated_cache_is_reported(tmp_path):
    cache = VerdictCache(tmp_path)
    cache.put_many(values := {str(number): "verdict" * 20 for number in range(500)})
    cache.path.write_bytes(cache.path.read_bytes()[:20_000])
    with pytest.raises(UserError, match="corrupt"):
        cache.get_many(values)
