import shutil
from importlib.resources import files

import yaml
from lmms_eval.tasks import TaskManager
from lmms_eval.utils import load_yaml_config

from lmms_eval_tasks.plugin import register
from lmms_faithful.analysis.stock_benchmarks import PAPER_BENCHMARKS

STOCK_DIRECTORIES = "ai2d hallusion_bench mathvista mmbench mme mmmu mmstar mmvet ocrbench"


def test_group_names_the_stock_tasks_that_tax_reads(tmp_path):
    for directory in STOCK_DIRECTORIES.split():  # indexing all stock tasks would take seconds
        shutil.copytree(files("lmms_eval") / "tasks" / directory, tmp_path / directory)
    register()
    manager = TaskManager(include_path=str(tmp_path), include_defaults=False)
    assert "alignment_tax" in manager.all_groups
    group = files("lmms_eval_tasks") / "alignment_tax/alignment_tax.yaml"
    assert yaml.safe_load(group.read_text())["task"] == [each.tasks[0] for each in PAPER_BENCHMARKS]
    for benchmark in PAPER_BENCHMARKS:
        assert set(benchmark.tasks) <= set(manager.all_tasks)
        path = manager.task_index[benchmark.tasks[-1]]["yaml_path"]
        metrics = load_yaml_config(path, mode="simple")["metric_list"]
        assert set(benchmark.metrics) <= {each["metric"] for each in metrics}
