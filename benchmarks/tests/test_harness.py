import sys
from importlib.util import find_spec

import pytest

from benchmarks.__main__ import MODULES_BY_NAME
from benchmarks.figures import require_agreement
from benchmarks.inputs import generate_mmmc_rows
from benchmarks.processes import ResourceUsage, measure_command
from benchmarks.speed.scaling import compute_time_and_memory_growth
from lmms_eval_tasks.mmmc.rows import find_pair_indices


@pytest.mark.parametrize(
    ("actual", "message"), [([1, 3], "disagrees on 1 of 2"), ([1], "gave 1 results for 2")]
)
def test_require_agreement_exits_on_different_results(actual, message):
    with pytest.raises(SystemExit, match=message):
        require_agreement("A peer", actual, [1, 2])


def test_measure_command_exits_on_failure(tmp_path):
    with pytest.raises(SystemExit, match="BROKEN"):
        measure_command([sys.executable, "-c", "raise SystemExit('broken'.upper())"], tmp_path)


@pytest.mark.parametrize(("power", "expected_growth"), [(1, 10), (2, 1010 / 11)])
def test_growth_excludes_import_time(power, expected_growth):
    sizes, imports = (10, 100, 1000), (20, 23, 18)
    usages = [
        [ResourceUsage(start + (size / 100) ** power, 0, 900, start)]
        for size, start in zip(sizes, imports, strict=True)
    ]
    time, memory = compute_time_and_memory_growth(sizes, usages)
    assert time.value == pytest.approx(expected_growth)
    assert (time.low > 12) == (power == 2)
    assert str(memory) == "below the noise"


def test_growth_has_lower_bound_when_typical_job_is_below_noise():
    usages = [[ResourceUsage(seconds, 0, 50)] for seconds in (1, 0.9, 30)]
    assert str(compute_time_and_memory_growth((10, 100, 1000), usages)[0]) == "at least 293x"


def test_measure_command_sums_import_time_of_all_processes(tmp_path):
    (tmp_path / "slow.py").write_text("import time; time.sleep(0.2)")
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import slow'])"
    usage = measure_command(
        [sys.executable, "-c", child], tmp_path, {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert 0.2 <= usage.import_seconds <= usage.seconds


def test_generated_rows_are_distinct_and_paired(test_data):
    rows = list(generate_mmmc_rows(1000))
    assert len({(row["question"].strip(), row["response"].strip()) for row in rows}) == 1000
    assert len(list(find_pair_indices(rows))) == 500


@pytest.mark.parametrize("module", MODULES_BY_NAME.values())
def test_listed_benchmark_module_exists(module):
    assert find_spec(module) is not None
