"""Run a command as a user would, and measure its time and memory."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

FAITHFUL_EXECUTABLE = Path(sys.executable).with_name("lmms-faithful")
LMMS_EVAL_EXECUTABLE = Path(sys.executable).with_name("lmms-eval")
JUDGE_MODEL = "openai/gpt-4o-mini"

_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
_IMPORT_TIME_LINE = re.compile(r"import time: +(\d+) \|.*\n")


class ResourceUsage(NamedTuple):
    """The wall time, CPU time and peak resident memory of one command."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    import_seconds: float = 0
    """The sum over all its processes, if PYTHONPROFILEIMPORTTIME is set."""


def measure_command(
    command: Sequence[object],
    directory: Path,
    variables: Mapping[str, str] | None = None,
    on_start: Callable[[int], object] | None = None,
) -> ResourceUsage:
    """Run `command` in `directory`, which also holds its caches. Exit if it fails.

    `on_start` receives the process id. A child's peak memory is never below its parent's, so the
    caller must use little memory.
    """
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("FAITHFUL_")},
        "FAITHFUL_CACHE_DIR": str(directory / "cache"),
        "HF_DATASETS_CACHE": str(directory / "datasets"),
        "OPENAI_API_KEY": "mock-key",
        **(variables or {}),
    }
    arguments = list(map(str, command))
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start_time = time.perf_counter()
        child = subprocess.Popen(arguments, cwd=directory, env=environment, stdout=log, stderr=log)
        if on_start:
            on_start(child.pid)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if child.returncode:
        sys.exit(f"`{' '.join(arguments)}` failed:\n{_IMPORT_TIME_LINE.sub('', output)[-3000:]}")
    import_seconds = sum(map(int, _IMPORT_TIME_LINE.findall(output))) / 1e6
    peak_megabytes = usage.ru_maxrss * _BYTES_PER_RSS_UNIT / 1e6
    return ResourceUsage(seconds, usage.ru_utime + usage.ru_stime, peak_megabytes, import_seconds)
