"""Every Python example in the manual runs unchanged, and prints the output that the page shows."""

import json
import re
import subprocess
import sys

import pytest
from PIL import Image

from faithful_core.files import write_jsonl
from lmms_faithful import draw_audit
from tests.support.manual import find_code_blocks
from tests.support.run_factories import make_conflict_run

EXAMPLES = find_code_blocks("python")
SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def working_directory(tmp_path):
    """Return a directory with the input files that the examples name."""
    Image.new("RGB", (64, 64), "orange").save(tmp_path / "cat.png")
    make_conflict_run(tmp_path / "results/base", "a" * 12)
    tuned_run = make_conflict_run(tmp_path / "results/rl", "ar" * 6)
    write_audit_labels(tuned_run, tmp_path / "labels.jsonl")
    write_mme_results(tmp_path / "tax/base", perception_score=1500)
    write_mme_results(tmp_path / "tax/rl", perception_score=1400)
    return tmp_path


def write_audit_labels(run, path):
    """Label every item of the run's audit page with its first choice."""
    page = draw_audit(run, path.with_suffix(".html")).read_text(encoding="utf-8")
    items = json.loads(re.search(r'"application/json">(.*?)</script>', page)[1])["items"]
    write_jsonl(path, ({"id": item["id"], "choice": item["choices"][0]} for item in items))


def write_mme_results(directory, perception_score):
    scores = {"mme_perception_score,none": perception_score, "mme_cognition_score,none": 500}
    results = {
        "model_name": directory.name,
        "results": {"mme": scores},
        "n-samples": {"mme": {"original": 100, "effective": 100}},
    }
    directory.mkdir(parents=True)
    (directory / "20270101_120000_results.json").write_text(json.dumps(results))


def test_examples_and_their_outputs_are_found():
    assert any("simple_evaluate" in example.code for example in EXAMPLES)
    assert any(example.output for example in EXAMPLES)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.location)
def test_python_example_runs(example, working_directory, hub_model):
    if SMALL_MODEL in example.code:
        hub_model(SMALL_MODEL)
    process = subprocess.run(
        [sys.executable, "-c", example.code],
        cwd=working_directory,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr[-3000:]
    assert process.stdout.strip(), "An example must print its result."
    if example.output is not None:
        assert process.stdout == example.output
