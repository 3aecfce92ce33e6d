"""An interrupted evaluation resumes from its responses, and only with the same model."""

import itertools
import os
import shutil
import signal

import pytest

from adapters import lmms_backend
from faithful_core.errors import UserError
from lmms_faithful import read_run
from tests.lmms_eval_tasks.evaluations import (
    create_stock_task,
    evaluate,
    evaluate_as_command,
    get_scripted_text,
    use_scripted_rows,
)
from tests.support.mock_llm_server import ErrorReply, MockLlmServer, TextReply
from tests.support.tiny_models import get_tiny_model_path


@pytest.fixture(autouse=True)
def write_rows(server, tmp_path, monkeypatch):
    return use_scripted_rows(tmp_path, monkeypatch, ["red", "dog", "cat", "ball", "table", "yes"])


@pytest.fixture
def run_hf_vlm(tmp_path):
    """Return a function that runs `hf_vlm` on a tiny model and counts the generated responses."""
    model_directory = shutil.copytree(get_tiny_model_path("llava"), tmp_path / "model")

    def run(tasks="mmmc", *, interrupt_after=None, sampling="", **options):
        forward_calls = []
        lm_init = lmms_backend.HfVlm.__init__

        def init_with_hook(self, *arguments, **kwargs):
            lm_init(self, *arguments, **kwargs)
            self.vlm.base_model.lm_head.register_forward_hook(count_forward_call)

        def count_forward_call(*_):
            if len(forward_calls) == interrupt_after:
                raise KeyboardInterrupt
            forward_calls.append(None)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lmms_backend.HfVlm, "__init__", init_with_hook)
            evaluate_as_command(
                "hf_vlm",
                tasks,
                model_args=f"pretrained={model_directory},batch_size=1",
                gen_kwargs=f"max_new_tokens=1{sampling}",
                **options,
            )
        return len(forward_calls)

    return run


def run_until_interrupted(run, **options):
    with pytest.raises(SystemExit) as exit_info:
        run(interrupt_after=4, **options)
    assert exit_info.value.code == 128 + signal.SIGINT


def touch_weights(model_directory):
    weights = model_directory / "model.safetensors"
    os.utime(weights, ns=(0, weights.stat().st_mtime_ns + 1))


def test_hf_vlm_resumes_and_deletes_checkpoint(run_hf_vlm, tmp_path):
    run_until_interrupted(run_hf_vlm)
    [checkpoint] = tmp_path.rglob("*.unfinished")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-2])  # the kill came in the middle of a line
    assert run_hf_vlm() == 3
    resumed = read_run(tmp_path / "results")
    assert list(resumed.directory.parent.iterdir()) == [resumed.directory]
    shutil.rmtree(tmp_path / "results")
    assert run_hf_vlm() == 6
    assert read_run(tmp_path / "results").samples == resumed.samples


@pytest.mark.parametrize("change", ["weights", "rows", "sampling"])
def test_checkpoint_is_ignored_when_responses_may_differ(run_hf_vlm, write_rows, tmp_path, change):
    sampling = ",do_sample=true,temperature=1" if change == "sampling" else ""
    run_until_interrupted(run_hf_vlm, sampling=sampling)
    if change == "weights":
        touch_weights(tmp_path / "model")
    if change == "rows":
        write_rows(["blue"] * 6)
    assert run_hf_vlm(sampling=sampling) == 6


@pytest.mark.parametrize(("task", "rows"), [("mmmc", 6), ("stock", 1)])
def test_response_cache_is_invalidated_by_new_weights(run_hf_vlm, tmp_path, task, rows):
    options = {"include": create_stock_task(tmp_path), "use_cache": "responses"}
    assert [run_hf_vlm(task, **options), run_hf_vlm(task, **options)] == [rows, 0]
    touch_weights(tmp_path / "model")
    assert run_hf_vlm(task, **options) == rows


def test_each_task_gets_its_responses(tmp_path):
    with MockLlmServer(reply_with_scripted_text) as model:
        results = evaluate_server(
            model, "mmmc,stock,mmmc_conflict", include=create_stock_task(tmp_path)
        )
    assert results["results"]["stock"]["exact_match,none"] == 1
    runs = [read_run(path) for path in tmp_path.rglob("run.json")]
    assert sorted(len(run.samples) for run in runs) == [3, 6]
    assert all(f"Say: {s['response']}" == s["question"] for run in runs for s in run.samples)


def reply_with_scripted_text(call):
    return TextReply(get_scripted_text(call))


def evaluate_server(model, tasks="mmmc", **options):
    arguments = f"model=m,base_url={model.url},api_key=none,max_retries=1,num_concurrent=1"
    return evaluate("openai", tasks, model_args=arguments, **options)


@pytest.fixture
def recovered_server(write_rows):
    """Yield a server that failed after 32 of 40 responses, and has recovered."""
    write_rows([f"word {number}" for number in range(40)])
    count = itertools.count()
    with MockLlmServer(
        lambda call: reply_with_scripted_text(call) if next(count) < 32 else ErrorReply(400)
    ) as model:
        with pytest.raises(UserError, match="8 of 40 rows have no verdict"):
            evaluate_server(model)
        model.script, model.calls = reply_with_scripted_text, []
        yield model


@pytest.mark.parametrize(("cache", "verification_calls"), [(None, 4), ("responses", 0)])
def test_server_backend_requests_only_missing_responses(
    recovered_server, tmp_path, cache, verification_calls
):
    logged = evaluate_server(recovered_server, use_cache=cache)["samples"]["mmmc"]
    assert [sample["token_counts"][0]["output_tokens"] for sample in logged] == [10] * 40
    assert len(recovered_server.calls) == 8 + verification_calls
    samples = read_run(tmp_path / "results").samples
    assert [sample["response"] for sample in samples] == [f"word {n}" for n in range(40)]


def test_checkpoint_survives_server_outage_but_not_model_change(recovered_server):
    recovered_server.script = lambda _: ErrorReply(400)
    with pytest.raises(UserError, match="Its 32 earlier responses are kept"):
        evaluate_server(recovered_server)
    recovered_server.script = lambda _: TextReply("Other.")
    samples = evaluate_server(recovered_server)["samples"]["mmmc"]
    assert all("Other." in sample["filtered_resps"] for sample in samples)
