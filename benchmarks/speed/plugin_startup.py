"""Time what our plugin adds to an lmms-eval run, and write it to the file `seconds`.

The noise between complete runs is larger than that, so this repeats only the plugin's work: loading
its entry points and indexing its tasks.
"""

import inspect
import sys
import time
from importlib import metadata
from pathlib import Path

import lmms_eval.models  # noqa: F401  (every run loads this, and with it our entry points)
from lmms_eval.tasks import TaskManager

plugin_modules = [
    name
    for name in sys.modules
    if name.startswith(("adapters", "faithful_core", "judges", "lmms_eval_tasks"))
]
for name in plugin_modules:
    del sys.modules[name]
TaskManager.initialize_tasks = inspect.unwrap(TaskManager.initialize_tasks)
entry_points = metadata.distribution("lmms-faithful").entry_points.select(group="lmms_eval.models")

start_time = time.perf_counter()
for entry_point in entry_points:
    entry_point.load()()
assert "mmmc" in TaskManager(include_defaults=False).all_tasks
Path("seconds").write_text(str(time.perf_counter() - start_time))
