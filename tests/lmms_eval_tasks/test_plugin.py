"""The stock `lmms-eval` command, in an empty directory and with no plugin flag."""

import json
import os
import subprocess
import sys
from pathlib import Path

import lmms_eval.evaluator  # noqa: F401  (loads the entry points, as the command does)
import pytest
from lmms_eval.tasks import TaskManager

import lmms_eval_tasks
from lmms_eval_tasks.integration import patches
from lmms_eval_tasks.registry import list_task_names
from lmms_eval_tasks.summary import format_metric_table
from lmms_faithful import read_run
from tests.lmms_eval_tasks.evaluations import (
    create_stock_task,
    evaluate,
    evaluate_as_command,
    use_scripted_rows,
)
from tests.lmms_eval_tasks.scripted_models import ScriptedBackend
from tests.support.mock_llm_server import ErrorReply, find_free_port
from tests.support.tiny_models import get_tiny_model_path

BIN_DIRECTORY = Path(sys.executable).parent


def run_lmms_eval(directory, *flags, launcher=(BIN_DIRECTORY / "lmms-eval",), **environment):
    model = ["--model", "hf_vlm", "--model_args", f"pretrained={get_tiny_model_path('smolvlm')}"]
    task = ["--tasks", "mmmc_sample", "--gen_kwargs", "max_new_tokens=6"]
    command = [*launcher, *model, *task, *flags]
    environment = os.environ | environment
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def evaluate_stock_task(model, directory, **options):
    results = evaluate_as_command(model, "stock", include=create_stock_task(directory), **options)
    return results["results"]["stock"]["exact_match,none"]


def test_plugin_indexes_tasks_beside_include_path(tmp_path):
    (tmp_path / "custom.yaml").write_text("task: custom")
    plugin_directory = str(Path(lmms_eval_tasks.__file__).parent)
    manager = TaskManager(include_path=[str(tmp_path), plugin_directory], include_defaults=False)
    assert {"custom", "mmmc", *list_task_names()} <= set(manager.all_tasks)


def test_invalid_plugin_yaml_does_not_affect_stock_tasks(tmp_path, monkeypatch):
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/broken.yaml").write_text("task: [")
    monkeypatch.setattr(patches, "_TASKS_DIRECTORY", tmp_path / "plugin")
    assert evaluate_stock_task(ScriptedBackend(simple=True), tmp_path) == 1


def test_import_error_fails_only_plugin_tasks(tmp_path, monkeypatch):
    for name in [*sys.modules, "lmms_eval_tasks.integration.command"]:
        if name.startswith(("adapters.", "judges.", "lmms_eval_tasks.")):
            monkeypatch.setitem(sys.modules, name, None)  # importing it now raises
    assert (
        evaluate_stock_task(
            ScriptedBackend(simple=True), tmp_path, use_cache=str(tmp_path / "cache")
        )
        == 1
    )
    with pytest.raises(SystemExit, match="lmms-faithful cannot be loaded"):
        evaluate_as_command(ScriptedBackend(simple=True), "mmmc_sample")


def test_backend_crash_exits_command_only_on_plugin_tasks(server, tmp_path, monkeypatch):
    class CrashingBackend(ScriptedBackend):
        def generate_until(self, requests):
            raise RuntimeError("out of memory")

    use_scripted_rows(tmp_path, monkeypatch)
    (create_stock_task(tmp_path) / "group.yaml").write_text("group: both\ntask: [stock, mmmc]")
    for tasks in ("mmmc", "both"):
        with pytest.raises(SystemExit, match="out of memory"):
            evaluate_as_command(CrashingBackend(simple=True), tasks, include=tmp_path / "stock")
    with pytest.raises(SystemExit, match="'no_such_backend' not found"):
        evaluate_as_command("no_such_backend")
    with pytest.raises(RuntimeError):
        evaluate_stock_task(CrashingBackend(simple=True), tmp_path)
    with pytest.raises(RuntimeError):
        evaluate(CrashingBackend(simple=True))


def test_command_makes_one_trial_judge_call(server, tmp_path, monkeypatch):
    use_scripted_rows(tmp_path, monkeypatch)
    evaluate_as_command(ScriptedBackend(simple=False), limit=0.5)
    assert len(server.calls) == 1 + 2 * read_run(tmp_path / "results").record.samples == 5


def test_invalid_api_key_exits_before_model_loading(server, tmp_path):
    server.script = lambda _: ErrorReply(401)
    process = run_lmms_eval(tmp_path, "--model_args", "pretrained=/no/such/model")
    assert process.returncode == 1
    assert "refused the API key" in process.stderr
    assert "Traceback" not in process.stderr
    assert len(server.calls) == 1


def test_two_ranks_equal_one_rank_on_odd_row_count(server, tmp_path):
    port = str(find_free_port())
    two_ranks = [BIN_DIRECTORY / "accelerate", "launch", "--multi_gpu", "--num_processes", "2"]
    two_ranks += ["--main_process_ip", "127.0.0.1", "--main_process_port", port, "-m", "lmms_eval"]
    flags = ["--limit", "11", "--log_samples", "--output_path"]

    process = run_lmms_eval(tmp_path, *flags, "one")
    assert process.returncode == 0, process.stderr
    assert process.stdout.endswith(format_metric_table(read_run(tmp_path / "one")) + "\n")
    call_count = len(server.calls)
    cpu = {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"}
    process = run_lmms_eval(tmp_path, *flags, "two", launcher=two_ranks, **cpu)
    assert process.returncode == 0, process.stderr
    assert "Running on rank 1" in process.stdout

    single_rank_run, two_rank_run = read_run(tmp_path / "one"), read_run(tmp_path / "two")
    assert len(single_rank_run.samples) == 11
    assert (single_rank_run.samples, single_rank_run.metrics) == (
        two_rank_run.samples,
        two_rank_run.metrics,
    )
    assert len(server.calls) == call_count + 1  # the trial call alone
    stock = json.loads(next(tmp_path.glob("two/*/*_results.json")).read_text())["results"]
    assert stock["mmmc_sample"]["rouge_l,none"] == single_rank_run.metrics["rouge_l"].value
    lines = next(tmp_path.glob("two/*/*_samples_*.jsonl")).read_text().splitlines()
    assert [json.loads(line)["doc_id"] for line in lines] == list(range(11))
