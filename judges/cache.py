"""The verdict cache: one SQLite file that any number of processes can share."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError

_LOCK_TIMEOUT_SECONDS = 120


class VerdictCache:
    """A store of JSON values. A key is the `hash_json` of all inputs that affect the value."""

    def __init__(self, directory: Path) -> None:
        self.path = directory.expanduser() / "verdicts.sqlite"

    def check_usable(self) -> None:
        """Create the cache if it does not exist, and raise `UserError` if it cannot be read."""
        self.get_many([])

    def get_many(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the values of the `keys` that are in the cache."""
        with self._open_transaction() as database:
            # The cast turns a NULL or a blob into invalid JSON, which is reported as corruption.
            rows = database.execute(
                "SELECT key, coalesce(CAST(value AS TEXT), '') FROM verdicts "
                "WHERE key IN (SELECT value FROM json_each(?))",
                [json.dumps(list(keys))],
            )
            return {key: json.loads(value) for key, value in rows}

    def put_many(self, values: Mapping[str, Any]) -> None:
        """Store `values` in one transaction."""
        with self._open_transaction() as database:
            database.executemany(
                "INSERT OR REPLACE INTO verdicts VALUES (?, ?)",
                [(key, json.dumps(value)) for key, value in values.items()],
            )

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        # The default rollback journal is used because WAL corrupts on network file systems, where
        # clusters keep home directories. One connection per transaction is thread- and fork-safe.
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS)
            with closing(connection), connection:
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS verdicts (key TEXT PRIMARY KEY, value TEXT)"
                )
                yield connection
        except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
            raise UserError(
                f"Cannot use the verdict cache {self.path}: {error}. Free some disk space, move "
                "the file if it is corrupt, or set FAITHFUL_CACHE_DIR to another directory."
            ) from error
