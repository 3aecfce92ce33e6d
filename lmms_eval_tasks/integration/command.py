"""Run our tasks under the `lmms-eval` command: validate them first, and exit non-zero on errors."""

import atexit
import gc
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lmms_eval.evaluator_utils import get_sample_size

from faithful_core.distributed import gather_and_run_on_main_process
from faithful_core.exit_handling import exit_on_error_under_lmms_eval
from judges.settings import read_settings
from lmms_eval_tasks.integration.invocation import parse_model_args
from lmms_eval_tasks.self_judging import check_judge_server

_GC_THRESHOLD = 20_000

_final_tables: list[str] = []


def evaluate_as_command(
    simple_evaluate: Callable[..., Any], kwargs: Mapping[str, Any], task_names: Sequence[str]
) -> Any:
    """Load and validate the tasks in `task_names`, and then call `simple_evaluate(**kwargs)`.

    lmms-eval itself loads the model first, which may take minutes.
    """
    loaded_tasks: dict[str, Any] = {}

    def load_tasks() -> None:
        loaded_tasks.update(kwargs["task_manager"].load_task_or_group(list(task_names)))

    def validate_tasks(_: object) -> None:
        is_judged, has_launcher = not kwargs.get("predict_only"), bool(kwargs.get("launcher_args"))
        if is_judged:
            model_args = parse_model_args(kwargs.get("model_args"))
            check_judge_server(read_settings(), str(kwargs.get("model")), model_args)
        load_tasks()
        for task in loaded_tasks.values():
            limit = get_sample_size(task, kwargs.get("limit"))
            row_indices = task.select_rows(limit, kwargs.get("offset", 0))
            task.prepare_evaluation(row_indices, judged=is_judged, has_launcher=has_launcher)

    try:
        with exit_on_error_under_lmms_eval(), _reduce_garbage_collection():
            gather_and_run_on_main_process([], validate_tasks)
            if not loaded_tasks:  # the other ranks read from disk what rank 0 has downloaded
                load_tasks()
            tasks = [loaded_tasks[task] if task in task_names else task for task in kwargs["tasks"]]
            results = simple_evaluate(**{**kwargs, "tasks": tasks})
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    # The command prints a table without intervals after this returns, and has no later hook.
    if tables := [table for name in task_names if (table := loaded_tasks[name].metric_table)]:
        if not _final_tables:
            atexit.register(_print_final_tables)
        _final_tables.extend(tables)
    return results


def _print_final_tables() -> None:
    print("", *_final_tables, sep="\n\n", flush=True)


@contextmanager
def _reduce_garbage_collection() -> Iterator[None]:
    """Collect less often: a full collection traverses all modules and rows, and frees little."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*previous_thresholds)
