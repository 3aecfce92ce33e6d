"""Discover tasks, benchmarks and views in the subdirectories of this package.

Nothing lists the benchmarks: each directory with a task YAML file declares one.
"""

import pkgutil
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import jinja2
import yaml

from faithful_core.errors import UserError
from faithful_core.hashing import hash_json
from lmms_eval_tasks.benchmark import Benchmark
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.data.splits import Split, SplitName
from lmms_eval_tasks.view import View

_PACKAGE_DIRECTORY = Path(__file__).parent
_FALLBACK_BENCHMARK = "mmmc"


@dataclass(frozen=True)
class TaskSpec:
    """A task without lmms-eval, so that training uses the same rows and prompt as evaluation.

    Attributes:
        load_split: Loads a split's rows without validating them.
        template: The prompt, as a Jinja template over a row.
        generation: The task's `generation_kwargs`.
    """

    name: str
    benchmark: Benchmark
    load_split: Callable[[SplitName], Split]
    template: str
    generation: Mapping[str, Any]

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "TaskSpec":
        """Create the task of a YAML config whose `!function` values are objects or dotted names."""

        def resolve_function(key: str) -> Any:
            value = config[key]
            if not isinstance(value, str):
                return value
            # Without the colon, `resolve_name` hides an ImportError inside the module.
            module_name, _, attribute = value.rpartition(".")
            return pkgutil.resolve_name(f"{module_name}:{attribute}")

        return cls(
            name=config["task"],
            benchmark=resolve_function("benchmark"),
            load_split=resolve_function("load_split"),
            template=config["doc_to_text"],
            generation=config["generation_kwargs"],
        )

    def load_rows(self, split_name: SplitName) -> Split:
        """Load a split, and validate and normalize its rows."""
        split = self.load_split(split_name)
        return replace(split, rows=self.benchmark.validate_rows(split.rows))

    def render_prompt(self, row: Mapping[str, Any]) -> str:
        """Return the text that the model receives with the row's image."""
        return self._compiled_template.render(row)

    @property
    def prompt_hash(self) -> str:
        """The hash of `template`, as runs and `prompt_hashes.toml` record it."""
        return hash_json(self.template)

    @cached_property
    def _compiled_template(self) -> jinja2.Template:
        return jinja2.Environment(undefined=jinja2.StrictUndefined).from_string(self.template)


def list_task_names() -> list[str]:
    """Return the name of every task, importing no benchmark."""
    return list(_load_task_files())


@cache
def find_task(name: str) -> TaskSpec:
    """Return the task called `name`. Raise `UserError` if there is none."""
    task_files = _load_task_files()
    if name not in task_files:
        raise UserError(f"Unknown task {name!r}. Choose from: {', '.join(task_files)}.")
    return TaskSpec.from_config(task_files[name].config)


@cache
def list_benchmarks() -> tuple[Benchmark, ...]:
    """Import and return every benchmark."""
    benchmarks = (find_task(name).benchmark for name in list_task_names())
    return tuple({benchmark.name: benchmark for benchmark in benchmarks}.values())


def list_benchmark_names() -> list[str]:
    """Return the name of every benchmark."""
    return [benchmark.name for benchmark in list_benchmarks()]


def find_benchmark(name: str) -> Benchmark:
    """Return the benchmark called `name`, or the benchmark of the task called `name`."""
    return find_task(_find_task_name(name)).benchmark


def detect_benchmark(row: Row) -> Benchmark:
    """Return the benchmark with the most `marker_columns` set in a training row.

    A row with none, such as a plain question and answer, is an MMMC clean row.
    """

    def count_markers(benchmark: Benchmark) -> int:
        return sum(bool(row.get(column)) for column in benchmark.marker_columns)

    # `max` returns the first of equal items.
    return max([find_benchmark(_FALLBACK_BENCHMARK), *list_benchmarks()], key=count_markers)


@cache
def find_view(name: str) -> View:
    """Return the view of a benchmark or task. Without a `view.py`, it shows every metric."""
    task_name = _find_task_name(name)
    directory = _load_task_files()[task_name].directory
    if (directory / "view.py").is_file():
        view: View = pkgutil.resolve_name(f"{__package__}.{directory.name}.view:VIEW")
        return view
    benchmark = find_task(task_name).benchmark
    metric_names = [metric.name for metric in benchmark.metrics]
    return View(
        benchmark=benchmark,
        headline=dict.fromkeys(metric_names, ""),
        tables={"results": metric_names},
    )


@cache
def load_prompt_hashes() -> dict[str, dict[str, list[str]]]:
    """Return the hashes of all released prompts, under "tasks" or "judges" and then by name."""
    hashes: dict[str, dict[str, list[str]]] = {"tasks": {}, "judges": {}}
    for path in sorted(_PACKAGE_DIRECTORY.glob("*/prompt_hashes.toml")):
        for section, hashes_by_name in tomllib.loads(path.read_text(encoding="utf-8")).items():
            for name, prompt_hashes in hashes_by_name.items():
                hashes[section].setdefault(name, []).extend(prompt_hashes)
    return hashes


def _find_task_name(name: str) -> str:
    """Return `name` if it is a task, or else the first task of the benchmark called `name`."""
    if name in _load_task_files():
        return name
    for task_name in list_task_names():
        if find_task(task_name).benchmark.name == name:
            return task_name
    raise UserError(f"Unknown task {name!r}. Choose from: {', '.join(list_benchmark_names())}.")


@dataclass(frozen=True)
class _TaskFile:
    directory: Path
    config: dict[str, Any]


class _TaskLoader(yaml.SafeLoader):
    """Loads `!function` values as text, so that reading a task does not import lmms-eval."""


_TaskLoader.add_constructor("!function", lambda _, node: node.value)


@cache
def _load_task_files() -> dict[str, _TaskFile]:
    task_files = {}
    for path in sorted(_PACKAGE_DIRECTORY.glob("*/*.yaml")):
        config = yaml.load(path.read_text(encoding="utf-8"), _TaskLoader)
        if "benchmark" in config:  # a group of stock lmms-eval tasks has none
            task_files[config["task"]] = _TaskFile(path.parent, config)
    return task_files
