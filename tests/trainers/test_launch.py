import subprocess
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]

LAUNCHER_CODE = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
PARENT_CODE = (
    f"from trainers.launch import *; run_command([sys.executable, '-c', {LAUNCHER_CODE!r}])"
)


def test_launcher_exits_when_parent_is_killed():
    with subprocess.Popen(
        [sys.executable, "-c", PARENT_CODE], cwd=ROOT, stdout=subprocess.PIPE
    ) as parent:
        launcher = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        try:
            parent.communicate(timeout=60)  # The pipe closes when the launcher exits.
        except subprocess.TimeoutExpired:
            launcher.kill()
            raise
