"""Recording of the files that Python opens and the directories that it lists."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

_ACCESS_EVENTS = ("open", "os.scandir", "os.listdir")
_active_recordings = []


def _handle_audit_event(event, arguments):
    is_recorded = _active_recordings and event in _ACCESS_EVENTS
    if is_recorded and isinstance(arguments[0], str | os.PathLike):
        _active_recordings[-1].add(Path(arguments[0]).resolve())


sys.addaudithook(_handle_audit_event)  # An audit hook cannot be removed, so it is added once.


@contextmanager
def record_file_access():
    """Yield a set that collects every path that is opened or listed inside the block."""
    _active_recordings.append(set())
    try:
        yield _active_recordings[-1]
    finally:
        _active_recordings.pop()
