import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import lmms_eval_tasks
from faithful_core.errors import UserError
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.registry import (
    TaskSpec,
    detect_benchmark,
    find_benchmark,
    find_task,
    list_benchmarks,
    list_task_names,
    load_prompt_hashes,
)

EXAMPLE_DIRECTORY = Path(__file__).with_name("example_benchmark")

USE_COUNTING_BENCHMARK = """
import json
from pathlib import Path

import lmms_faithful
from lmms_eval_tasks.data.readers import read_rows
from lmms_eval_tasks.registry import detect_benchmark, find_task, load_prompt_hashes
from lmms_faithful.diagnostics import run_diagnostics
from trainers.data.examples import build_prompt_examples
from trainers.rl.rewards import Completion, WeightedRewards

run = lmms_faithful.score("rows.csv", task="counting", output="run", judge="local", model="tiny")
lmms_faithful.report("run", "report.html")
lmms_faithful.submit("run", "submissions/tiny")
lmms_faithful.leaderboard("submissions", "leaderboard")

row = read_rows(Path("rows.csv"))[0]
task = find_task(detect_benchmark(row).default_task)
rewards = WeightedRewards(None, build_prompt_examples(row, task.render_prompt))
results = rewards.compute_rewards([Completion(0, text, [7]) for text in ("2", "5", "")]).results

Path("result.json").write_text(json.dumps({
    "metrics": {name: estimate.value for name, estimate in run.metrics.items()},
    "prompt": task.render_prompt(row),
    "rewards": [result.reward for result in results],
    "is_prompt_released": task.prompt_hash in load_prompt_hashes()["tasks"]["counting"],
    "findings": {finding.subject: finding.passed for finding in run_diagnostics()},
}))
"""


def test_new_benchmark_needs_only_its_directory(tmp_path, server):
    package_directory = tmp_path / "site" / "lmms_eval_tasks"
    shutil.copytree(Path(lmms_eval_tasks.__file__).parent, package_directory)
    shutil.copytree(EXAMPLE_DIRECTORY, package_directory / "counting")
    Image.new("RGB", (8, 8)).save(tmp_path / "image.png")
    (tmp_path / "rows.csv").write_text(
        "Image,Question,Object Count,Response\n"
        "image.png,How many cats?,2,There are 2.\n"
        "image.png,How many dogs?,1,I see 3.\n"
    )
    environment = {
        **os.environ,
        "PYTHONPATH": str(package_directory.parent),
        "FAITHFUL_COUNTING_DATA": str(tmp_path / "rows.csv"),
    }

    process = subprocess.run(
        [sys.executable, "-c", USE_COUNTING_BENCHMARK],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )

    assert process.returncode == 0, process.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["metrics"] == {"count_accuracy": 50, "unjudged_rate": 0}
    assert result["prompt"] == "How many cats? Answer with a number."
    assert result["rewards"] == [1, 0, -1]
    assert result["is_prompt_released"]
    assert result["findings"]["tasks"]
    assert result["findings"]["data of counting"]
    last_sample = json.loads((tmp_path / "run/samples.jsonl").read_text().splitlines()[-1])
    assert (last_sample["stated_count"], last_sample["correct"]) == (3, False)
    report = (tmp_path / "report.html").read_text()
    for expected_text in ("responses that state the true count", "Stated count", "miscounted"):
        assert expected_text in report
    assert "Count accuracy" in (tmp_path / "leaderboard/index.html").read_text()


@pytest.mark.parametrize("task_name", list_task_names())
def test_prompt_hashes_include_current_prompt(task_name):
    assert find_task(task_name).prompt_hash in load_prompt_hashes()["tasks"][task_name]


@pytest.mark.parametrize("benchmark", list_benchmarks(), ids=lambda benchmark: benchmark.name)
def test_benchmark_names_only_its_tasks(benchmark):
    for task_name in (benchmark.default_task, *benchmark.data_variables.values()):
        assert find_task(task_name).benchmark is benchmark


@pytest.mark.parametrize(
    ("columns", "expected_name"),
    [
        ({"question": "Why?"}, "mmmc"),
        ({"conflict_type": "object", "table": None}, "mmmc"),
        ({"table": "a,b\n1,2"}, "chart_faithfulness"),
        ({"chart_hash": "ab12", "conflict_type": "object"}, "chart_faithfulness"),
    ],
)
def test_detect_benchmark_uses_marker_columns(columns, expected_name):
    assert detect_benchmark(Row(columns, "row 1")).name == expected_name


def test_find_benchmark_lists_choices_for_unknown_name():
    with pytest.raises(UserError, match=r"'mmc'.*chart_faithfulness, haloquest, mmmc"):
        find_benchmark("mmc")


def test_from_config_reports_missing_dependency_of_benchmark(tmp_path, monkeypatch):
    (tmp_path / "broken_package").mkdir()
    (tmp_path / "broken_package/benchmark.py").write_text("import absent_dependency\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="absent_dependency"):
        TaskSpec.from_config({"task": "broken", "benchmark": "broken_package.benchmark.BROKEN"})
