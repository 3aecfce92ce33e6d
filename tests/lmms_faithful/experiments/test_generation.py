"""The generation worker, on a tiny model."""

from types import SimpleNamespace

import pytest
from accelerate import Accelerator
from lmms_eval.evaluator import simple_evaluate
from lmms_eval.loggers import EvaluationTracker
from lmms_eval.tasks import TaskManager

from adapters.inference_options import InferenceOptions
from faithful_core.files import JsonlLog, write_jsonl
from lmms_eval_tasks.plugin import register
from lmms_eval_tasks.runs import find_run_directories, read_run
from lmms_faithful.experiments.generation import run_generation_job
from lmms_faithful.experiments.workers import (
    GENERATION_RESULT_FILE,
    GenerationJob,
    GenerationRequest,
    GenerationResult,
)
from tests.support.scripted_workers import make_chart_row, write_charts
from tests.support.tiny_models import get_tiny_model_path

TASK = "chartqa_faithfulness"


def make_job(directory, **generation):
    data = write_charts(directory / "rows.jsonl", range(0, 200, 50))
    return GenerationJob(
        request=GenerationRequest(
            task=TASK, data=data, limit=3, generation={"max_new_tokens": 6, **generation}, seed=5
        ),
        load_options={"pretrained": str(get_tiny_model_path("llava"))},
        processor_options={},
        output_directory=directory / "direct",
    )


def run_job(job):
    run_generation_job(job, Accelerator(cpu=True))
    result_path = job.output_directory / GENERATION_RESULT_FILE
    result = GenerationResult.model_validate_json(result_path.read_bytes())
    return result, read_run(job.output_directory / result.run, scored=False)


@pytest.mark.parametrize(
    ("generation", "inference"),
    [
        ({}, InferenceOptions()),
        ({"do_sample": True, "temperature": 0.7}, InferenceOptions()),
        ({}, InferenceOptions(vcd=True, self_check=True, self_check_threshold=0)),
    ],
)
def test_generation_job_equals_lmms_eval(tmp_path, monkeypatch, generation, inference):
    job = make_job(tmp_path, **generation).model_copy(update={"inference": inference})
    result, run = run_job(job)
    assert len(result.premise_probabilities) == 3 * inference.self_check
    assert inference.get_settings().items() <= run.record.generation.effective_settings.items()

    monkeypatch.setenv("FAITHFUL_CHARTQA_DATA", str(job.request.data))
    register()
    simple_evaluate(
        model="hf_vlm",
        model_args=job.load_options | inference.get_settings(),
        tasks=[TASK],
        task_manager=TaskManager(include_defaults=False),
        limit=job.request.limit,
        gen_kwargs=",".join(f"{name}={value}" for name, value in job.request.generation.items()),
        predict_only=True,
        torch_random_seed=job.request.seed,
        evaluation_tracker=EvaluationTracker(output_path=str(tmp_path / "lmms-eval")),
    )
    [directory] = find_run_directories(tmp_path / "lmms-eval")
    expected = read_run(directory, scored=False)

    assert len(run.samples) == 3
    assert all(sample["response"] for sample in run.samples)
    assert run.samples == expected.samples
    for name in ("task", "model", "dataset", "limit", "generation"):
        assert getattr(run.record, name) == getattr(expected.record, name)


def test_generation_job_resumes_from_checkpoint_of_any_rank(tmp_path):
    job = make_job(tmp_path)
    checkpoint = JsonlLog(job.output_directory / "checkpoint-rank1.jsonl")
    checkpoint.append([[1, "Saved before the interruption.", "stop"]])

    result, run = run_job(job)

    assert run.samples[1]["response"] == "Saved before the interruption."
    assert [sample["finish_reason"] for sample in run.samples] == ["length", "stop", "length"]
    assert result.cut_off == [0, 2]
    assert not list(job.output_directory.glob("checkpoint-*"))


def test_generation_job_keeps_rows_of_one_image_on_one_rank(tmp_path, monkeypatch):
    rows = [make_chart_row(tmp_path, number) for number in (0, 0, 50, 50)]
    job = make_job(tmp_path)
    write_jsonl(job.request.data, rows)
    job = job.model_copy(update={"request": job.request.model_copy(update={"limit": None})})
    monkeypatch.setattr("lmms_faithful.experiments.generation._save_run", lambda *_: None)

    run_generation_job(
        job, SimpleNamespace(process_index=1, num_processes=2, is_main_process=False)
    )

    entries = JsonlLog(job.output_directory / "checkpoint-rank1.jsonl").read()
    assert sorted(entry[0] for entry in entries) == [2, 3]
