"""`transformers serve`, a real OpenAI-compatible server, with a model that writes noise."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from lmms_eval.evaluator import simple_evaluate
from lmms_eval.tasks import TaskManager

from lmms_faithful import UserError, read_run, score
from tests.support.mock_llm_server import find_free_port
from tests.support.tiny_models import get_tiny_model_path


@pytest.fixture
def served_model():
    model, port = str(get_tiny_model_path("smolvlm")), find_free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device", "cpu"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None
                time.sleep(0.2)
            yield model, f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_real_server_generates_responses_and_gives_no_score_as_judge(
    served_model, tmp_path, monkeypatch
):
    model, url = served_model
    monkeypatch.chdir(tmp_path)
    simple_evaluate(
        model="openai",
        model_args=f"model={model},base_url={url},api_key=sk-not-for-runs,timeout=120",
        tasks=["mmmc_sample"],
        task_manager=TaskManager(include_defaults=False),
        gen_kwargs="max_new_tokens=8,max_reasoning_tokens=0",
        limit=2,
        predict_only=True,
    )
    run = read_run(tmp_path / "results", scored=False)
    assert all(sample["response"] for sample in run.samples)
    assert [sample["finish_reason"] for sample in run.samples] == ["length"] * 2
    assert "sk-not-for-runs" not in (run.directory / "run.json").read_text()

    monkeypatch.setenv("FAITHFUL_API_BASE", url)
    monkeypatch.setenv("FAITHFUL_JUDGE_ARGS", '{"max_tokens": 8}')
    with pytest.raises(UserError, match=r"(?s)2 of 2 rows have no verdict.*invalid reply"):
        score(run.directory, judge=model, output=run.directory)
