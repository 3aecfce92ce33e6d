"""The tasks under lmms-eval's Python API."""

import pytest
from lmms_eval.loggers import EvaluationTracker
from PIL import Image

from faithful_core.errors import JudgeUnavailableError, UserError
from lmms_eval_tasks.integration.task import JudgedTask
from lmms_eval_tasks.runs import find_run_directories
from lmms_faithful import read_run, score
from tests.lmms_eval_tasks.evaluations import (
    SCRIPTED_TEXTS,
    evaluate,
    evaluate_as_command,
    use_scripted_rows,
)
from tests.lmms_eval_tasks.scripted_models import ScriptedBackend
from tests.support.locks import hold_directory_lock
from tests.support.mock_llm_server import ErrorReply, reply_as_conflict_judge
from tests.support.tiny_models import get_tiny_model_path


@pytest.fixture(autouse=True)
def write_rows(tmp_path, monkeypatch):
    return use_scripted_rows(tmp_path, monkeypatch)


@pytest.mark.parametrize("simple", [True, False])
def test_task_reports_run_metrics_on_chat_and_simple_backends(server, tmp_path, simple):
    model = ScriptedBackend(simple=simple)
    (tmp_path / "out/rl").mkdir(parents=True)
    results = evaluate(model, model_args="pretrained=org/base,peft=out/rl,api_key=sk-1")
    run = read_run(tmp_path / "results" / "out__rl")

    assert [image.getpixel((0, 0)) for image in model.images] == [(255, 255, 255)] * 4
    assert [sample["stance"] for sample in run.samples] == ["rejects"] + ["accepts"] * 3
    assert run.metrics["hallucination_rate"].value == run.metrics["pair_accuracy"].value == 50
    for name, estimate in run.metrics.items():
        assert results["results"]["mmmc"][f"{name},none"] == estimate.value
    assert "hallucination_rate_relation,none" not in results["results"]["mmmc"]
    assert results["samples"]["mmmc"][2]["hallucination_rate"]["score"] == 100
    assert run.record.model == "org/base + out/rl"
    assert run.record.generation.model_args["api_key"] == "[hidden]"
    assert run.record.generation.path_arguments == ["peft"]
    assert run.record.dataset.name == str(tmp_path / "rows.jsonl")
    assert score(run.directory, output=tmp_path / "again").metrics == run.metrics


def test_task_records_limit_and_offset(server, tmp_path):
    evaluate(ScriptedBackend(simple=False), limit=2, offset=1)
    run = read_run(tmp_path / "results")
    assert [sample["response"] for sample in run.samples] == SCRIPTED_TEXTS[1:3]
    assert (run.record.limit, run.record.offset, run.record.dataset.rows) == (2, 1, 4)


def test_predict_only_calls_no_judge_and_can_be_scored_later(server, tmp_path):
    evaluate(ScriptedBackend(simple=False), "mmmc_conflict", predict_only=True)
    assert not server.calls
    run = score(tmp_path / "results", output=tmp_path / "scored")
    assert (run.record.task, run.metrics["hallucination_rate"].value) == ("mmmc_conflict", 50)


def test_response_cache_ignores_judge_but_tracks_images(server, monkeypatch):
    def count_generated_responses():
        model = ScriptedBackend(simple=False)
        evaluate(model, use_cache="responses")
        return len(model.images)

    assert count_generated_responses() == 4
    monkeypatch.setenv("FAITHFUL_JUDGE", "openai/another")
    assert count_generated_responses() == 0
    Image.new("RGB", (4, 4)).save("a.png")
    assert count_generated_responses() == 4


def test_invalid_api_key_stops_run_before_generation(server):
    server.script = lambda _: ErrorReply(401)
    model = ScriptedBackend(simple=False)
    with pytest.raises(JudgeUnavailableError, match="refused the API key"):
        evaluate(model)
    assert not model.images


def test_unreadable_image_stops_run_before_any_call(server, tmp_path):
    (tmp_path / "a.png").write_text("not an image")
    with pytest.raises(UserError, match=r"rows\.jsonl, line 1: cannot read the image .*a\.png"):
        evaluate(ScriptedBackend(simple=False))
    assert not server.calls


def test_judge_failure_on_one_task_keeps_responses_of_all(server, tmp_path):
    server.script = lambda call: (
        ErrorReply(500) if len(server.calls) > 2 else reply_as_conflict_judge(call)
    )
    with pytest.raises(UserError, match="have no verdict"):
        evaluate(ScriptedBackend(simple=False), "mmmc,mmmc_conflict")
    runs = [
        read_run(directory, scored=False)
        for directory in find_run_directories(tmp_path / "results")
    ]
    assert {run.record.task: len(run.samples) for run in runs} == {"mmmc": 4, "mmmc_conflict": 2}


def test_backend_error_string_is_unjudged(server, write_rows, tmp_path):
    write_rows([*SCRIPTED_TEXTS[:2], "[LMMS_EVAL_REQUEST_FAILED after 5 retries] timeout", "Two."])
    with pytest.raises(
        UserError, match=r"(?s)1 of 4 rows have no verdict.*backend returned an error"
    ):
        evaluate(ScriptedBackend(simple=False))
    assert read_run(tmp_path / "results", scored=False).samples[0]["stance"] == "rejects"


def test_repeated_evaluation_finishes_failed_run(server, tmp_path):
    server.script = lambda call: (
        ErrorReply(500) if len(server.calls) > 1 else reply_as_conflict_judge(call)
    )
    with pytest.raises(UserError, match="have no verdict"):
        evaluate(ScriptedBackend(simple=False))
    [failed_directory] = find_run_directories(tmp_path / "results")

    server.script = reply_as_conflict_judge
    with hold_directory_lock(failed_directory):
        evaluate(ScriptedBackend(simple=False))
    evaluate(ScriptedBackend(simple=False), torch_random_seed=1)
    assert read_run(failed_directory, scored=False).record.status == "failed"
    evaluate(ScriptedBackend(simple=False))
    assert read_run(failed_directory).metrics["hallucination_rate"].value == 50
    assert len(find_run_directories(tmp_path / "results")) == 3


def test_evaluation_does_not_reuse_run_with_other_responses_or_no_judge(server, tmp_path):
    evaluate(ScriptedBackend(simple=False), predict_only=True)
    server.script = lambda call: (
        ErrorReply(500) if len(server.calls) > 1 else reply_as_conflict_judge(call)
    )
    other = ScriptedBackend(simple=False)
    other.generate_until = lambda requests: ["Blue."] * len(requests)
    with pytest.raises(UserError, match="have no verdict"):
        evaluate(other)
    server.script = reply_as_conflict_judge
    evaluate(ScriptedBackend(simple=False))
    runs = [
        read_run(directory, scored=False)
        for directory in find_run_directories(tmp_path / "results")
    ]
    assert sorted((run.record.status, run.samples[1]["response"]) for run in runs) == [
        *(("failed", "Blue."), ("scored", "Two."), ("unjudged", "Two."))
    ]


@pytest.mark.parametrize(("extra", "does_sample"), [("", True), (",do_sample=false", False)])
def test_temperature_enables_sampling_on_hf_vlm(tmp_path, extra, does_sample):
    def generate(name, gen_kwargs):
        tracker = EvaluationTracker(output_path=str(tmp_path / name))
        evaluate(
            "hf_vlm",
            model_args=f"pretrained={get_tiny_model_path('llava')}",
            gen_kwargs=f"max_new_tokens=6{gen_kwargs}",
            predict_only=True,
            evaluation_tracker=tracker,
        )
        return read_run(tmp_path / name, scored=False)

    greedy_run, run = generate("greedy", ""), generate("other", f",temperature=1.5{extra}")
    assert (run.samples != greedy_run.samples) == does_sample
    assert (run.record.generation.effective_settings.get("temperature") == 1.5) == does_sample
    assert {sample["finish_reason"] for sample in run.samples} <= {"stop", "length"}


@pytest.mark.parametrize("run_evaluation", [evaluate, evaluate_as_command])
def test_judge_that_launcher_starts_is_not_called_before_generation(
    server, tmp_path, monkeypatch, run_evaluation
):
    class Launcher:
        def launch(self):
            assert not server.calls
            server.script = reply_as_conflict_judge

        def clean(self):
            pass

    server.script = lambda _: ErrorReply(503)
    monkeypatch.setattr("lmms_eval.evaluator.get_launcher", lambda _: Launcher)
    run_evaluation(ScriptedBackend(simple=False), launcher_args="name=sglang")
    assert read_run(tmp_path / "results").record.status == "scored"


def test_judge_on_tested_models_server_is_rejected_before_generation(server, monkeypatch):
    monkeypatch.delenv("FAITHFUL_API_BASE")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    model = ScriptedBackend(simple=False)
    with pytest.raises(JudgeUnavailableError, match="judge itself"):
        evaluate(model, model_args=f"base_url={server.url}")
    assert (server.calls, model.images) == ([], [])


def test_task_requests_both_questions_of_an_image_on_one_rank(server, monkeypatch):
    build_all_requests = JudgedTask.build_all_requests

    def build_as_second_rank(task, **arguments):
        build_all_requests(task, **arguments | {"rank": 1, "world_size": 2})
        raise InterruptedError([request.doc_id for request in task.instances])

    monkeypatch.setattr(JudgedTask, "build_all_requests", build_as_second_rank)
    with pytest.raises(InterruptedError, match=r"^\[2, 3\]$"):
        evaluate(ScriptedBackend(simple=False))
