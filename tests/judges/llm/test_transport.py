"""Each provider's wire format, served by a mock server and read through litellm."""

import json
import socket

import pytest
from PIL import Image

from faithful_core.errors import JudgeUnavailableError
from judges.base import Failure, Usage
from judges.llm.client import LlmClient
from judges.llm.endpoint import Endpoint
from judges.llm.errors import (
    AccessError,
    InvalidReplyError,
    NonRetryableError,
    RateLimitError,
    RetryableError,
)
from judges.llm.event_loop import run_coroutine
from judges.llm.request import Request
from judges.llm.transport import Transport
from judges.settings import read_settings
from tests.judges.llm.echo_requests import Echo, make_echo_requests
from tests.support.mock_llm_server import RESET, ErrorReply, MockLlmServer, RawReply, TextReply

OPENAI = "openai/gpt-4o"
CLAUDE = "anthropic/claude-sonnet-4-5"
GEMINI = "gemini/gemini-2.5-flash"
VLLM = "hosted_vllm/Qwen/Qwen3-32B"
OLLAMA = "ollama_chat/llama3"
KEY = "the-providers-key"
ZERO = '{"number": 0}'


def make_claude_reply(stop="end_turn"):
    usage = {"input_tokens": 100, "output_tokens": 10}
    content = [{"type": "text", "text": ZERO}]
    return RawReply(
        {"id": "1", "model": "m", "content": content, "stop_reason": stop, "usage": usage}
    )


def make_gemini_reply(stop="STOP"):
    candidate = {"content": {"role": "model", "parts": [{"text": ZERO}]}, "finishReason": stop}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 4, "thoughtsTokenCount": 6}
    return RawReply({"candidates": [candidate], "usageMetadata": usage | {"totalTokenCount": 110}})


def make_ollama_reply(stop="stop"):
    content = {"message": {"role": "assistant", "content": ZERO}, "response": ZERO}
    return RawReply(content | {"done_reason": stop, "prompt_eval_count": 100, "eval_count": 10})


def make_error_reply(status, message, **fields):
    return RawReply({"error": {"message": message, **fields}}, status)


def make_gemini_quota_error(period):
    """The delay comes late in a long message, and in no header."""
    advice = "You exceeded your current quota, please check your plan and billing details. "
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}
    return make_error_reply(
        429, advice * 6 + "Please retry in 20.5s.", details=[{"violations": [violation]}]
    )


VALID_REPLIES = {
    OPENAI: TextReply(ZERO),
    VLLM: TextReply(ZERO),
    CLAUDE: make_claude_reply(),
    GEMINI: make_gemini_reply(),
    OLLAMA: make_ollama_reply(),
    "ollama/llama3": make_ollama_reply(),
}
REFUSAL = RawReply(
    {"choices": [{"index": 0, "message": {"role": "assistant", "refusal": "I cannot."}}]}
)
BLOCKED_PROMPT = RawReply({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {}})


@pytest.fixture
def provider(monkeypatch):
    """A mock server for every provider. Looking up any other host fails the test."""
    looked_up = []

    def block_lookup(host, *_, **__):
        looked_up.append(host)
        raise socket.gaierror

    real_getaddrinfo = socket.getaddrinfo
    with MockLlmServer(None) as server:
        server_address = ("127.0.0.1", server.server_port)
        monkeypatch.setattr(
            socket,
            "getaddrinfo",
            lambda *a, **k: (real_getaddrinfo if a[:2] == server_address else block_lookup)(
                *a, **k
            ),
        )
        for name in ("OPENAI", "ANTHROPIC", "GEMINI", "HOSTED_VLLM", "OLLAMA"):
            monkeypatch.setenv(f"{name}_API_BASE", server.url.removesuffix("/v1"))
            monkeypatch.setenv(f"{name}_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server
    assert not looked_up


def complete_request(model, request=None):
    judge = LlmClient(read_settings(judge=model, progress=False, attempts=1))
    return judge.ask_all([request] if request else make_echo_requests(1))[0], judge.usage


def send_once(model):
    """Send one request, with no retry."""
    transport = Transport(Endpoint(model), 60, Usage())
    return run_coroutine(transport.send_request(make_echo_requests(1)[0], []))


@pytest.mark.parametrize("model", VALID_REPLIES)
def test_request_carries_schema_and_image_and_reply_is_parsed(provider, model, tmp_path):
    Image.new("RGB", (8, 8)).save(image_path := tmp_path / "chart.png")
    provider.script = lambda _: VALID_REPLIES[model]
    reply, usage = complete_request(model, Request("Echo.", {}, Echo, image_path))
    assert (reply, usage.prompt_tokens, usage.completion_tokens) == (Echo(number=0), 100, 10)
    assert (usage.cost is not None) == (model in (OPENAI, CLAUDE, GEMINI))
    sent = json.dumps(provider.calls[-1].body)
    assert '"required": ["number"]' in sent
    assert '"temperature": 0' in sent
    assert "/9j/" in sent  # how a JPEG starts in base64


@pytest.mark.parametrize(
    ("model", "scripted_reply", "error_type", "message_pattern"),
    [
        (
            OPENAI,
            make_error_reply(429, "No more.", type="insufficient_quota"),
            JudgeUnavailableError,
            "credit",
        ),
        (
            OPENAI,
            make_error_reply(429, ".", code="project_spend_limit_exceeded"),
            JudgeUnavailableError,
            "credit",
        ),
        (
            OPENAI,
            make_error_reply(429, "Rate limit reached", code="rate_limit_exceeded"),
            RateLimitError,
            "Rate",
        ),
        (
            OPENAI,
            make_error_reply(429, "Request too large for gpt-4o"),
            NonRetryableError,
            "too large",
        ),
        (
            OPENAI,
            make_error_reply(400, "No.", code="content_policy_violation"),
            NonRetryableError,
            "policy",
        ),
        (OPENAI, REFUSAL, NonRetryableError, "refused: I cannot"),
        (OPENAI, TextReply(None, "content_filter"), NonRetryableError, "content filter"),
        (OPENAI, TextReply(ZERO, "length"), InvalidReplyError, "cut off"),
        (
            CLAUDE,
            make_error_reply(400, "Your credit balance is too low"),
            JudgeUnavailableError,
            "credit",
        ),
        (
            CLAUDE,
            make_error_reply(400, "reached your specified API usage limits"),
            JudgeUnavailableError,
            "credit",
        ),
        (
            CLAUDE,
            make_error_reply(429, "enforced_spend_limit_reached"),
            JudgeUnavailableError,
            "credit",
        ),
        (
            CLAUDE,
            make_error_reply(529, "Overloaded", type="overloaded_error"),
            RateLimitError,
            "Overloaded",
        ),
        (
            CLAUDE,
            make_error_reply(400, "Output blocked by content filtering policy"),
            NonRetryableError,
            "blocked",
        ),
        (
            CLAUDE,
            make_error_reply(413, "Too large", type="request_too_large"),
            NonRetryableError,
            "Too large",
        ),
        (CLAUDE, make_claude_reply("refusal"), NonRetryableError, "content filter"),
        (CLAUDE, make_claude_reply("max_tokens"), InvalidReplyError, "cut off"),
        (
            GEMINI,
            make_error_reply(400, "Expired.", reason="API_KEY_INVALID"),
            JudgeUnavailableError,
            "API key",
        ),
        (
            GEMINI,
            make_error_reply(429, "Your prepayment credits are depleted."),
            JudgeUnavailableError,
            "credit",
        ),
        (GEMINI, make_gemini_quota_error("Day"), JudgeUnavailableError, "quota"),
        (GEMINI, make_error_reply(503, "The model is overloaded."), RateLimitError, "overloaded"),
        (GEMINI, BLOCKED_PROMPT, NonRetryableError, "content filter"),
        (GEMINI, make_gemini_reply("SAFETY"), NonRetryableError, "content filter"),
        (GEMINI, make_gemini_reply("MAX_TOKENS"), InvalidReplyError, "cut off"),
        (
            VLLM,
            make_error_reply(400, "This model's maximum context length is 8192"),
            NonRetryableError,
            "context",
        ),
        (
            VLLM,
            make_error_reply(404, "The model does not exist."),
            AccessError,
            "404",
        ),
        (
            OLLAMA,
            RawReply({"error": "model 'llama3' not found"}, 404),
            AccessError,
            "404",
        ),
        (
            OLLAMA,
            RawReply({"error": "server busy, please try again."}, 503),
            RateLimitError,
            "busy",
        ),
        (OLLAMA, make_ollama_reply("length"), InvalidReplyError, "cut off"),
    ],
)
def test_provider_errors_are_classified(
    provider, model, scripted_reply, error_type, message_pattern
):
    provider.script = lambda _: scripted_reply
    with pytest.raises(error_type, match=message_pattern):
        send_once(model)


@pytest.mark.parametrize("model", [OPENAI, CLAUDE, GEMINI, VLLM, OLLAMA])
@pytest.mark.parametrize(
    "scripted_reply", [RESET, RawReply(b"<html>"), RawReply({}), ErrorReply(500, f"Sent {KEY}")]
)
def test_malformed_response_is_retryable_and_hides_key_and_traceback(
    provider, model, scripted_reply
):
    provider.script = lambda _: scripted_reply
    with pytest.raises(RetryableError) as raised:
        send_once(model)
    assert not any(word in str(raised.value) for word in (KEY, "Traceback", "site-packages"))


@pytest.mark.parametrize(
    ("model", "scripted_reply"),
    [
        (OPENAI, ErrorReply(429, headers={"Retry-After": "20.5"})),
        (CLAUDE, ErrorReply(429, headers={"Retry-After": "20.5"})),
        (GEMINI, make_gemini_quota_error("Minute")),
    ],
)
def test_rate_limit_error_carries_retry_delay(provider, model, scripted_reply):
    provider.script = lambda _: scripted_reply
    with pytest.raises(RateLimitError) as raised:
        send_once(model)
    assert raised.value.retry_after == 20.5


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        (OPENAI, "temperature", "Unsupported value: 'temperature' does not support 0"),
        (OPENAI, "json_schema", "'response_format' of type 'json_schema' is not supported"),
        (CLAUDE, "temperature", "`temperature` is deprecated for this model."),
        (CLAUDE, "output_format", "output_format.schema: too many optional parameters"),
        (GEMINI, "response_mime_type", "JSON mode is not enabled for this model"),
        (VLLM, "json_schema", "The schema contains features not supported by xgrammar."),
    ],
)
def test_rejected_parameter_is_dropped(provider, model, name, message):
    provider.script = lambda c: (
        make_error_reply(400, message) if name in json.dumps(c.body) else VALID_REPLIES[model]
    )
    assert complete_request(model)[0] == Echo(number=0)
    assert name in json.dumps(provider.calls[0].body)


def test_reasoning_model_receives_no_temperature(provider):
    provider.script = lambda _: TextReply(ZERO)
    assert complete_request("openai/gpt-5")[0] == Echo(number=0)
    assert ["temperature" in call.body for call in provider.calls] == [False]


def test_schema_is_in_prompt_without_response_format_support(provider):
    provider.script = lambda call: TextReply(ZERO if '"properties"' in call.instructions else "0")
    assert complete_request("openai/gpt-4")[0] == Echo(number=0)
    assert len(provider.calls) == 1


@pytest.mark.parametrize("model", [CLAUDE, GEMINI])
def test_missing_api_key_raises_judge_unavailable(provider, model, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(JudgeUnavailableError, match="Missing"):
        complete_request(model)


@pytest.mark.parametrize("model", [OPENAI, CLAUDE, GEMINI])
def test_api_key_with_carriage_return_is_redacted(provider, model, monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{name}_API_KEY", f"{KEY}\r")
    for name in ("HOSTED_VLLM", "OLLAMA"):
        monkeypatch.delenv(f"{name}_API_KEY")
    provider.script = lambda _: ErrorReply(400, f"Bad header {KEY}\r")
    outcome, _ = complete_request(model)
    assert isinstance(outcome, Failure)
    assert KEY not in outcome.error
