"""Process-wide patches of lmms-eval: the task index, `simple_evaluate` and the response cache.

Every lmms-eval run loads this module, so it imports the rest of our code only for a run that uses
one of our tasks or `hf_vlm`.
"""

import sys
from collections.abc import Callable, Mapping
from functools import cache, wraps
from pathlib import Path
from typing import Any

_TASKS_DIRECTORY = Path(__file__).parent.parent


def install_patches() -> None:
    """Wrap `TaskManager.initialize_tasks` and `ResponseCache.create`. Call this only once."""
    from lmms_eval.caching.response_cache import ResponseCache
    from lmms_eval.tasks import TaskManager

    TaskManager.initialize_tasks = _wrap_initialize_tasks(TaskManager.initialize_tasks)
    ResponseCache.create = classmethod(_wrap_create_cache(ResponseCache.create.__func__))


def _wrap_initialize_tasks(initialize_tasks: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(initialize_tasks)
    def initialize_all_tasks(manager: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # `install_patches` is too early for this: it runs while the evaluator is being imported.
        if hasattr(evaluator := sys.modules.get("lmms_eval.evaluator"), "simple_evaluate"):
            _patch_simple_evaluate(evaluator)
        try:
            plugin_tasks = initialize_tasks(manager, str(_TASKS_DIRECTORY), include_defaults=False)
        except Exception as error:  # noqa: BLE001  (a run of other tasks does not need ours)
            manager.logger.warning(
                f"Cannot index the tasks of lmms-faithful. Reinstall it: {error}"
            )
            plugin_tasks = {}
        return {**plugin_tasks, **initialize_tasks(manager, *args, **kwargs)}

    return initialize_all_tasks


@cache
def _patch_simple_evaluate(evaluator: Any) -> None:
    simple_evaluate = evaluator.simple_evaluate

    @wraps(simple_evaluate)
    def evaluate_with_checks(*args: Any, **kwargs: Any) -> Any:
        if args or kwargs.get("cli_args") is None or not (task_names := _find_plugin_tasks(kwargs)):
            return simple_evaluate(*args, **kwargs)
        try:
            from lmms_eval_tasks.integration.command import evaluate_as_command
        except (ImportError, SyntaxError) as error:  # lmms-eval would log it and exit 0
            sys.exit(f"Error: lmms-faithful cannot be loaded: {error}. Run `lmms-faithful doctor`.")
        return evaluate_as_command(simple_evaluate, kwargs, task_names)

    evaluator.simple_evaluate = evaluate_with_checks


def _find_plugin_tasks(evaluate_kwargs: Mapping[str, Any]) -> list[str]:
    task_index = getattr(evaluate_kwargs.get("task_manager"), "task_index", {})
    return [
        name
        for name in evaluate_kwargs.get("tasks") or ()
        if isinstance(name, str) and task_index.get(name, {}).get("type") == "python_task"
        if _TASKS_DIRECTORY.resolve() in Path(task_index[name]["yaml_path"]).resolve().parents
    ]


def _wrap_create_cache(create: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(create)
    def create_cache(cls: type, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("model") == "hf_vlm" or _contains_plugin_task(kwargs.get("task_dict")):
            from lmms_eval_tasks.integration.response_cache import (
                MetadataResponseCache,
                get_model_key,
            )

            cls = MetadataResponseCache
            kwargs["model"] = get_model_key(kwargs.get("model"), kwargs.get("model_args"))
        return create(cls, *args, **kwargs)

    return create_cache


def _contains_plugin_task(task_or_group: Any) -> bool:
    if isinstance(task_or_group, dict):
        return any(map(_contains_plugin_task, task_or_group.values()))
    return type(task_or_group).__module__.startswith(f"{_TASKS_DIRECTORY.name}.")
