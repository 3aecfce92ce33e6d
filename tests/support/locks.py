"""Simulation of a second process that holds the lock of an output directory."""

import fcntl
from contextlib import contextmanager


@contextmanager
def hold_directory_lock(directory):
    """Hold the lock file of `directory` as another process would.

    This calls `flock` directly: after lmms-eval has run, filelock shares locks within a process.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield
