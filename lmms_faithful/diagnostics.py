"""Check an installation for `doctor`: dependency versions, task registration, judge and data."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import NamedTuple

from packaging.requirements import Requirement

from faithful_core.errors import UserError
from judges.conflict import conflict_judge
from judges.settings import read_settings
from lmms_eval_tasks.data.row import check_images
from lmms_eval_tasks.registry import find_task, list_benchmarks, list_task_names

_REINSTALL_ADVICE = "Install lmms-faithful again with pip, in the environment that runs lmms-eval."
_DEMO_TASK = "mmmc_sample"


class Finding(NamedTuple):
    """The result of one check. `detail` says what was verified, or what to fix."""

    subject: str
    passed: bool
    detail: str


def run_diagnostics() -> Iterator[Finding]:
    """Run each check and yield its result. Public datasets are not downloaded."""
    yield _run_check("versions", _check_versions)
    yield _run_check("tasks", _check_task_registration)
    yield _run_check("judge", _check_judge)
    try:
        task_names = [_DEMO_TASK, *_list_tasks_with_local_data()]
    except ImportError as error:
        yield Finding("data", False, f"{error}. {_REINSTALL_ADVICE}")
        return
    for task_name in task_names:
        yield _run_check(f"data of {task_name}", partial(_check_data, task_name))


def _run_check(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except UserError as error:
        return Finding(subject, False, str(error))
    except ImportError as error:
        return Finding(subject, False, f"{error}. {_REINSTALL_ADVICE}")


def _list_tasks_with_local_data() -> list[str]:
    return [
        task_name
        for benchmark in list_benchmarks()
        for variable, task_name in benchmark.data_variables.items()
        if os.environ.get(variable)
    ]


def _check_versions() -> str:
    requirements = [
        requirement
        for requirement in map(Requirement, metadata.requires("lmms-faithful") or [])
        if not requirement.marker or requirement.marker.evaluate()
    ]
    unmet_requirements = " ".join(
        f"'{requirement}'"
        for requirement in requirements
        if not requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    )
    if unmet_requirements:
        raise UserError(f"Dependencies are out of range. Run: pip install {unmet_requirements}")
    return f"all {len(requirements)} dependencies are in range"


def _check_task_registration() -> str:
    from lmms_eval.models import MODEL_REGISTRY_V2
    from lmms_eval.tasks import TaskManager

    task_names = list_task_names()
    registered_names = {
        *TaskManager(include_defaults=False).all_tasks,
        *MODEL_REGISTRY_V2.list_model_names(),
    }
    if missing_names := [name for name in (*task_names, "hf_vlm") if name not in registered_names]:
        raise UserError(f"lmms-eval does not find {', '.join(missing_names)}. {_REINSTALL_ADVICE}")
    return f"lmms-eval finds hf_vlm and {len(task_names)} tasks"


def _check_judge() -> str:
    settings = read_settings()
    conflict_judge(settings).check()
    names = dict.fromkeys(filter(None, (settings.judge, settings.llm_judge)))
    return f"{' + '.join(names)} is ready"


def _check_data(task_name: str) -> str:
    rows = find_task(task_name).load_rows("test").rows
    check_images(rows)
    return f"{len(rows):,} rows, and every image can be read"
