"""lmms-eval's backends with other clients than OpenAI's, which `test_generation.py` covers.

The API backends use their real SDKs and a mock server. vLLM and SGLang need a GPU, so a stub
replaces the engine inside the real backend.
"""

import json
import re
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from faithful_core.errors import UserError
from lmms_faithful import read_run
from tests.lmms_eval_tasks.evaluations import evaluate, use_scripted_rows
from tests.support.mock_llm_server import ErrorReply, MockLlmServer, RawReply
from tests.support.tiny_models import get_tiny_model_path

REASONING_TOKENS = 300


@pytest.fixture(autouse=True)
def write_rows(server, tmp_path, monkeypatch):
    return use_scripted_rows(tmp_path, monkeypatch, ["answer", "error", "empty", "long"])


def find_scenario(request):
    return re.search(r"Say: (\w+)", json.dumps(request, default=str))[1]


def evaluate_with_failure(backend, tmp_path, **kwargs):
    """Evaluate the four scenarios, check their samples, and return the effective settings."""
    with pytest.raises(UserError, match=r"(?s)1 of 4 rows have no verdict.*scripted error"):
        evaluate(backend, **kwargs)
    run = read_run(tmp_path / "results", scored=False)
    assert [(sample["response"], sample["finish_reason"]) for sample in run.samples] == [
        *(("Two.", "stop"), (None, "error"), ("", "stop"), ("It is", "length"))
    ]
    return run.record.generation.effective_settings


def make_script(make_body, stop, length):
    def make_reply(call):
        replies = {"answer": ("Two.", stop), "empty": ("", stop), "long": ("It is", length)}
        reply = replies.get(find_scenario(call.body))
        return RawReply(make_body(*reply)) if reply else ErrorReply(400)

    return make_reply


def test_claude_failure_does_not_shift_later_responses(tmp_path, monkeypatch):
    from anthropic.resources import Messages

    create = Messages.create

    def create_with_sampling_settings(resource, temperature, top_p, **kwargs):
        # The backend passes these two, which the current SDK accepts only in `extra_body`.
        return create(resource, **kwargs, extra_body={"temperature": temperature, "top_p": top_p})

    monkeypatch.setattr(Messages, "create", create_with_sampling_settings)

    def make_message(text, stop_reason):
        content = [{"type": "text", "text": text}] if text else []
        usage = {"input_tokens": 1, "output_tokens": 1}
        return {"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage}

    with MockLlmServer(make_script(make_message, "end_turn", "max_tokens")) as model_server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model_server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
        assert evaluate_with_failure("claude", tmp_path)["max_new_tokens"] == 128


def test_reka_records_that_it_ignores_all_settings(tmp_path, monkeypatch):
    from lmms_eval.models.simple import reka

    def make_response(text, finish_reason):
        choice = {"finish_reason": finish_reason, "message": {"role": "assistant", "content": text}}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return {"id": "1", "model": "m", "responses": [choice], "usage": usage}

    with MockLlmServer(make_script(make_response, "stop", "length")) as model_server:
        monkeypatch.setattr(reka, "RekaClient", partial(reka.RekaClient, base_url=model_server.url))
        monkeypatch.setattr(reka, "NUM_SECONDS_TO_SLEEP", 0)
        assert evaluate_with_failure("reka", tmp_path) == {}


@pytest.fixture
def gemini_server(monkeypatch):
    from google import genai

    with MockLlmServer(None) as model_server:
        client_class = partial(genai.Client, http_options={"base_url": model_server.url})
        monkeypatch.setattr(genai, "Client", client_class)
        monkeypatch.setenv("GOOGLE_API_KEY", "none")
        yield model_server


def make_gemini_response(text, finish_reason, thought_tokens=0):
    parts = [] if text is None else [{"text": text}]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish_reason}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "thoughtsTokenCount": thought_tokens}
    return {"candidates": [candidate], "usageMetadata": usage}


@pytest.mark.parametrize("force_simple", [False, True])
def test_gemini_reports_finish_reasons(gemini_server, tmp_path, force_simple):
    gemini_server.script = make_script(make_gemini_response, "STOP", "MAX_TOKENS")
    settings = evaluate_with_failure(
        "gemini", tmp_path, model_args="max_retries=1", force_simple=force_simple
    )
    assert settings["max_new_tokens"] == 128


def test_gemini_gets_budget_for_hidden_reasoning(gemini_server, tmp_path):
    def make_reply(call):
        if find_scenario(call.body) == "error":
            return RawReply({"promptFeedback": {"blockReason": "SAFETY"}})
        if (limit := call.body["generationConfig"]["maxOutputTokens"]) < REASONING_TOKENS:
            return RawReply(make_gemini_response(None, "MAX_TOKENS", limit))
        return RawReply(make_gemini_response("Two.", "STOP", REASONING_TOKENS))

    gemini_server.script = make_reply
    with pytest.raises(UserError, match="1 row: the provider's content filter"):
        evaluate("gemini", model_args="max_retries=1")
    samples = read_run(tmp_path / "results", scored=False).samples
    assert [sample["response"] for sample in samples] == ["Two.", None, "Two.", "Two."]


def generate_with_reasoning(token_limit):
    """Return the text and finish reason of a model whose prompt opens its reasoning."""
    if token_limit < REASONING_TOKENS:
        return "Let me see", "length"
    return "Let me see.</think>Two.", "stop"


@pytest.mark.parametrize("force_simple", [False, True])
@pytest.mark.parametrize(
    ("generate", "model_args", "expected_limits"),
    [
        (lambda _: ("Two.", "stop"), "", (128, None)),
        (lambda _: ("Two.", "stop"), "max_new_tokens=4096", (4096, None)),
        (generate_with_reasoning, "", (128, 8192)),
    ],
    ids=["task_limit", "model_limit", "reasoning"],
)
def test_vllm_records_its_real_token_limit(
    generate, model_args, expected_limits, force_simple, tmp_path, monkeypatch
):
    from lmms_eval.models.chat import vllm as chat_vllm
    from lmms_eval.models.simple import vllm as simple_vllm

    def chat(messages, sampling_params, chat_template=None):
        settings = sampling_params if force_simple else sampling_params[0]
        text, finish_reason = generate(settings.max_tokens)
        completion = partial(SimpleNamespace, text=text, finish_reason=finish_reason, token_ids=[0])
        return [SimpleNamespace(outputs=[completion()]) for _ in messages]

    engine = SimpleNamespace(chat=chat, get_metrics=list)
    monkeypatch.setenv(
        "VLLM_WORKER_MULTIPROC_METHOD", "spawn"
    )  # restored after the backend sets it
    monkeypatch.setattr(simple_vllm, "LLM", lambda **_: engine)
    for module in (chat_vllm, simple_vllm):
        monkeypatch.setattr(module, "SamplingParams", SimpleNamespace)
    evaluate("vllm", model_args=model_args, force_simple=force_simple, batch_size=2)

    run = read_run(tmp_path / "results")
    settings = run.record.generation.effective_settings
    assert (settings["max_new_tokens"], settings.get("max_reasoning_tokens")) == expected_limits
    assert (run.metrics["clean_accuracy"].value, run.metrics["truncation_rate"].value) == (100, 0)


def test_sglang_gets_reasoning_budget(tmp_path, monkeypatch):
    def generate(prompt, image_data, sampling_params):
        replies = (
            generate_with_reasoning(settings["max_new_tokens"]) for settings in sampling_params
        )
        return [
            {"text": text, "meta_info": {"finish_reason": {"type": reason}, "completion_tokens": 9}}
            for text, reason in replies
        ]

    package = Mock(Engine=lambda **_: SimpleNamespace(generate=generate))
    for name in ("", ".srt.function_call.function_call_parser", ".srt.entrypoints.openai.protocol"):
        monkeypatch.setitem(sys.modules, f"sglang{name}", package)
    evaluate("sglang", model_args=f"model={get_tiny_model_path('smolvlm')}", batch_size=2)

    run = read_run(tmp_path / "results")
    assert run.record.generation.effective_settings["max_reasoning_tokens"] == 8192
    assert run.metrics["clean_accuracy"].value == 100
