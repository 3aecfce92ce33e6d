"""The commands whose growth `benchmarks.speed.scaling` measures, and their inputs."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import inputs
from benchmarks.processes import FAITHFUL_EXECUTABLE, measure_command


@dataclass(frozen=True)
class Workload:
    """Commands that run in order, in a directory where `write_input` has written an input.

    In a command, `{size}` is the input size and `{cache}` the cache directory that all sizes share.
    `warm_cache` fills that directory before the measurement. A workload that `has_slow_startup` is
    not repeated.
    """

    typical_size: int
    unit: str
    write_input: Callable[[Path, int], object]
    commands: Mapping[str, str]
    warm_cache: Callable[[Path], object] = lambda cache_directory: None
    has_slow_startup: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)


_DISTINCT_RESPONSE_COUNT = 200
_PYTHON_API_CODE = (
    "from lmms_faithful import read_run, score; "
    "read_run(score('rows.jsonl', task='mmmc', output='api').directory)"
)
_RUN_COMMANDS = {
    "report": "lmms-faithful report run --output report.html",
    "audit": "lmms-faithful audit run --output audit.html",
    "submit": "lmms-faithful submit run --model m --output submissions/m",
    "leaderboard": "lmms-faithful leaderboard submissions --output site",
}
_TINY_MODEL_CODE = """
import shutil
from lmms_eval_tasks.registry import find_task
from tests.support.tiny_models import get_tiny_model_path
shutil.copytree(get_tiny_model_path("llava"), "model")
find_task("chart_faithfulness_sample").load_rows("test")
"""


def _write_mmmc_rows(directory: Path, size: int) -> None:
    rows = inputs.attach_images(inputs.generate_mmmc_rows(size), directory / "images")
    inputs.write_records(directory / "rows.jsonl", rows)


def _cache_mmmc_verdicts(cache_directory: Path) -> None:
    inputs.write_records(
        cache_directory / "rows.jsonl", inputs.generate_mmmc_rows(_DISTINCT_RESPONSE_COUNT)
    )
    command = [FAITHFUL_EXECUTABLE, "score", "rows.jsonl", "--task", "mmmc", "--output", "run"]
    measure_command(command, cache_directory, {"FAITHFUL_CACHE_DIR": str(cache_directory)})


def _write_tiny_model(cache_directory: Path) -> None:
    variables = {
        "FAITHFUL_CACHE_DIR": str(cache_directory),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    measure_command([sys.executable, "-c", _TINY_MODEL_CODE], cache_directory, variables)


def _write_alignment_recipe(directory: Path, size: int) -> None:
    """Write a recipe for SFT-1 only: later stages cannot correct a random model's drafts."""
    recipe = {
        "stages": ["sft1"],
        "explanations": {"charts": size},
        "evaluation": {"limit": 2, "max_new_tokens": 8},
    }
    (directory / "recipe.yaml").write_text(json.dumps(recipe))


def _write_training_logs(directory: Path, size: int) -> None:
    for seed in range(3):
        (output := directory / f"out/seed-{seed}").mkdir(parents=True)
        record = {"trainer": "reinforce_pp", "model": "m", "seed": seed, "settings": {}}
        (output / "training.json").write_text(json.dumps(record))
        steps = (
            {"step": step, "reward": step % 7, "response_length": step % 11, "kl": step + seed}
            for step in range(1, size + 1)
        )
        inputs.write_records(output / "metrics.jsonl", steps)


def _write_stock_results(directory: Path, size: int) -> None:
    """Write lmms-eval results for two models. `tax` reads the samples of MM-Vet only."""
    tasks = {"mmvet": "gpt_eval_score", "mmstar": "average", "ai2d": "exact_match"}
    for model in ("base", "tuned"):
        (directory / model).mkdir()
        results = {task: {f"{metric},none": 0.5} for task, metric in tasks.items()}
        (directory / model / "1_results.json").write_text(json.dumps({"results": results}))
        rows = (
            row | {"gpt_eval_score": {"eval_model": "j"}} for row in inputs.generate_mmmc_rows(size)
        )
        inputs.write_records(directory / model / "1_samples_mmvet.jsonl", rows)


# Longest first, so that all cores finish at about the same time.
WORKLOADS = {
    "mmmc": Workload(
        4000,
        "rows",
        _write_mmmc_rows,
        {
            "score": "lmms-faithful score rows.jsonl --task mmmc --output run",
            "score --dry-run": "lmms-faithful score run --judge openai/gpt-4o --dry-run",
            "Python API": f'python -c "{_PYTHON_API_CODE}"',
            "compare": "lmms-faithful compare a=run b=api --output comparison",
            **_RUN_COMMANDS,
        },
        _cache_mmmc_verdicts,
    ),
    "align": Workload(
        20,
        "charts",
        _write_alignment_recipe,
        {"align": "lmms-faithful align --config recipe.yaml --model {cache}/model --output out"},
        _write_tiny_model,
        has_slow_startup=True,
    ),
    "lmms-eval": Workload(
        4000,
        "rows",
        _write_mmmc_rows,
        {
            "dummy model": "lmms-eval --model dummy --model_args response=. --tasks mmmc",
            "doctor": "lmms-faithful doctor",
        },
        has_slow_startup=True,
        variables={"FAITHFUL_MMMC_DATA": "rows.jsonl"},
    ),
    "charts": Workload(
        200,
        "rows",
        lambda directory, size: inputs.write_records(
            directory / "rows.jsonl", inputs.generate_chart_rows(size)
        ),
        {
            "score": "lmms-faithful score rows.jsonl --task chart_faithfulness --output run",
            "score --tolerance": "lmms-faithful score run --tolerance 0.05 --output other",
            "evidence": "lmms-faithful evidence run --output evidence",
            "compare": "lmms-faithful compare a=run b=run --output comparison",
            **_RUN_COMMANDS,
        },
    ),
    "build-charts": Workload(
        25,
        "charts",
        lambda directory, size: None,
        {"build": "lmms-faithful build charts --charts {size} --output built"},
    ),
    "build-conflicts": Workload(
        2000,
        "scene graphs",
        lambda directory, size: inputs.write_scene_graphs(directory / "graphs.json", size),
        {
            "build": "lmms-faithful build conflicts --annotations graphs.json --output built",
            "review": "lmms-faithful review built",
        },
    ),
    "curves": Workload(
        4500,
        "steps of 3 seeds",
        _write_training_logs,
        {"curves": "lmms-faithful curves out --output plots"},
    ),
    "tax": Workload(
        218,
        "logged rows",
        _write_stock_results,
        {"tax": "lmms-faithful tax base tuned --output plots"},
    ),
}
