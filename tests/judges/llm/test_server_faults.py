"""Faults of servers and of their configuration, each against mock servers on loopback."""

import base64
import json
import random
import time

import pytest
from PIL import Image

from faithful_core.errors import JudgeUnavailableError
from judges.base import Failure
from judges.charts import chart_judge
from judges.charts.claims import ChartCase
from judges.charts.llm.evidence_extractor import create_vision_judge
from judges.charts.table import read_table
from judges.conflict import conflict_judge
from judges.conflict.verdicts import ConflictCase
from judges.llm import sender
from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.settings import read_settings
from lmms_eval_tasks.self_judging import check_judge_server
from tests.judges.llm.echo_requests import Echo, create_client, echo_number, make_echo_requests
from tests.judges.llm.test_transport import make_ollama_reply
from tests.support.mock_llm_server import HANG, ErrorReply, MockLlmServer, TextReply

OLLAMA = "ollama_chat/llama3"


@pytest.fixture(autouse=True)
def clear_provider_variables(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


def make_echoes(count):
    return [Echo(number=number) for number in range(count)]


def count_calls(client):
    assert client.ask_all(make_echo_requests(1)) == make_echoes(1)
    return client.usage.calls


def test_quota_without_retry_after_leaves_no_request_unanswered(monkeypatch):
    """A minute lasts 3 seconds."""
    scaled_backoff = tuple(seconds / 20 for seconds in sender.RATE_LIMIT_BACKOFF_SECONDS)
    monkeypatch.setattr(sender, "RATE_LIMIT_BACKOFF_SECONDS", scaled_backoff)
    accepted_times = []

    def enforce_quota(call):
        if sum(time > call.time - 3 for time in accepted_times) >= 30:
            return ErrorReply(429)
        accepted_times.append(call.time)
        return echo_number(call)

    with MockLlmServer(enforce_quota) as server:
        assert create_client(server).ask_all(make_echo_requests(80)) == make_echoes(80)


def test_random_rate_limit_errors_keep_calls_concurrent():
    rng, in_flight_counts = random.Random(0), []

    def reject_at_random(call):
        if rng.random() < 0.2:
            return ErrorReply(429)
        in_flight_counts.append(server.in_flight)
        time.sleep(0.5)
        return echo_number(call)

    with MockLlmServer(reject_at_random) as server:
        replies = create_client(server, concurrency=12).ask_all(make_echo_requests(100))
    assert replies == make_echoes(100)
    assert max(in_flight_counts[60:]) >= 9


def test_requests_per_minute_spaces_calls(monkeypatch):
    monkeypatch.setenv("FAITHFUL_REQUESTS_PER_MINUTE", "300")
    with MockLlmServer(echo_number) as server:
        client = create_client(server)
        client.ask_all(make_echo_requests(1, "Import."))
        start_time = time.monotonic()
        client.ask_all(make_echo_requests(6))
    assert server.calls[-1].time - start_time >= 5 * 0.2


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("rejected_number", [0, 3])
def test_status_for_one_request_fails_only_that_request(status, rejected_number):
    def reject_one_request(call):
        number = call.data.get("number")
        return ErrorReply(status, "flagged") if number == rejected_number else {"number": number}

    expected = make_echoes(6)
    with MockLlmServer(reject_one_request) as server:
        for _ in range(2):  # the second run sends only the rejected request
            replies = create_client(server).ask_all(make_echo_requests(6))
            assert f"HTTP {status}" in replies[rejected_number].error
            expected[rejected_number] = replies[rejected_number]
            assert replies == expected


@pytest.mark.parametrize(("status", "message"), [(403, "API key"), (404, "not found")])
def test_status_for_every_request_stops_after_two_calls(status, message):
    with (
        MockLlmServer(lambda _: ErrorReply(status)) as server,
        pytest.raises(JudgeUnavailableError, match=message),
    ):
        create_client(server).ask_all(make_echo_requests(50))
    assert len(server.calls) == 2


@pytest.mark.usefixtures("warm_litellm")
def test_hanging_server_raises_after_two_timeouts_and_keeps_replies():
    def hang_after_three_calls(call):
        return echo_number(call) if len(server.calls) <= 3 else HANG

    with MockLlmServer(hang_after_three_calls) as server:
        with pytest.raises(JudgeUnavailableError, match=r"answered nothing for \d\d? s"):
            create_client(server, timeout=2, concurrency=1).ask_all(make_echo_requests(500))
        server.script = echo_number
        client = create_client(server)
        client.ask_all(make_echo_requests(10))
    assert client.usage.cached == 3


def test_whitespace_loop_is_capped_and_retried_without_schema():
    def loop_under_schema(call):
        if "response_format" not in call.body:
            return echo_number(call)
        return TextReply("{" + " " * call.body["max_tokens"], "length")

    with MockLlmServer(loop_under_schema) as server:
        assert count_calls(create_client(server)) == 2
    assert server.calls[0].body["max_tokens"] < 2000
    assert '"properties"' in server.calls[1].instructions


def test_token_cap_is_dropped_if_it_exceeds_context_length():
    error = ErrorReply(400, "'max_tokens' is too large: the maximum context length is 1024")
    with MockLlmServer(lambda c: error if "max_tokens" in c.body else echo_number(c)) as server:
        assert count_calls(create_client(server)) == 2


@pytest.mark.parametrize(
    ("vision_model", "variable", "expected_key"),
    [
        ("anthropic/claude-sonnet-4-5", "ANTHROPIC_API_BASE", "sk-for-anthropic"),
        ("anthropic/claude-sonnet-4-5", "FAITHFUL_VISION_API_BASE", "sk-for-anthropic"),
        ("openai/gpt-4o", "OPENAI_BASE_URL", "sk-for-openai"),
        ("my-vision-model", "FAITHFUL_VISION_API_BASE", "none"),
    ],
)
@pytest.mark.parametrize("judge_args", [{}, {"api_key": "sk-for-judge"}])
def test_key_and_chart_go_only_to_their_own_server(
    vision_model, variable, expected_key, judge_args, monkeypatch, tmp_path
):
    Image.new("RGB", (8, 8)).save(image_path := tmp_path / "chart.png")
    with MockLlmServer(echo_number) as judge, MockLlmServer(lambda _: ErrorReply(400)) as vision:
        monkeypatch.setenv(variable, vision.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-for-anthropic")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
        settings = read_settings(
            judge="my-model", api_base=judge.url, vision_judge=vision_model, judge_args=judge_args
        )
        create_vision_judge(settings).read([image_path])
        assert (len(judge.calls), len(vision.calls)) == (0, 1)
        count_calls(LlmClient(settings))
    assert (vision.calls[0].key or vision.calls[0].headers["x-api-key"]) == expected_key
    assert judge.calls[0].key != expected_key


def test_judge_on_tested_models_server_is_rejected_unless_named(monkeypatch):
    with MockLlmServer(echo_number) as server:
        monkeypatch.setenv("OPENAI_API_BASE", server.url)
        settings = read_settings(judge="openai/gpt-4o")
        same_server = {"base_url": server.url.replace("127.0.0.1", "localhost")}
        for model_args in ({}, same_server):
            with pytest.raises(JudgeUnavailableError, match="judge itself"):
                check_judge_server(settings, "openai", model_args)
        check_judge_server(settings, "hf_vlm", {})
        check_judge_server(read_settings(judge="openai/gpt-4o", api_base=server.url), "openai", {})
        server.listings["/v1/models"] = {"data": [{"id": "tested-model"}]}
        with pytest.raises(JudgeUnavailableError, match="serves only tested-model"):
            LlmClient(settings).ask_all(make_echo_requests(1))
    assert server.calls == []


def test_cache_key_covers_ollama_server_and_digest(monkeypatch):
    def count_calls_to(server, digest):
        server.listings["/api/tags"] = {"models": [{"name": "llama3:latest", "digest": digest}]}
        monkeypatch.setenv("OLLAMA_API_BASE", server.url.removesuffix("/v1"))
        return count_calls(LlmClient(read_settings(judge=OLLAMA)))

    with (
        MockLlmServer(lambda _: make_ollama_reply()) as first,
        MockLlmServer(lambda _: make_ollama_reply()) as second,
    ):
        cases = [(first, "a"), (first, "a"), (second, "a"), (first, "b"), (first, "a")]
        assert [count_calls_to(*case) for case in cases] == [1, 0, 1, 1, 0]


def test_cache_key_covers_headers_but_not_api_key():
    with MockLlmServer(echo_number) as server:
        counts = [
            count_calls(
                create_client(
                    server, judge_args={"extra_headers": {"X-Model": name}, "api_key": key}
                )
            )
            for name, key in ("a1", "a2", "b1")
        ]
    assert counts == [1, 0, 1]


@pytest.mark.parametrize(
    "describe_weights",
    [lambda size: {"root": f"org/model-{size}"}, lambda size: {"meta": {"n_params": size}}],
)
def test_cache_key_covers_served_weights_and_needs_no_server(describe_weights):
    counts = []
    with MockLlmServer(echo_number) as server:
        for created, size in enumerate((7, 7, 70)):
            entry = {"id": "judge", "created": created, **describe_weights(size)}
            server.listings["/v1/models"] = {"data": [entry]}
            counts.append(count_calls(create_client(server)))
    assert [*counts, count_calls(create_client(server))] == [1, 0, 1, 0]


def test_ollama_gets_context_for_long_prompt(monkeypatch):
    with MockLlmServer(lambda _: make_ollama_reply()) as server:
        monkeypatch.setenv("OLLAMA_API_BASE", server.url.removesuffix("/v1"))
        request = Request("Echo.", {"text": "word " * 2000}, Echo)
        [reply] = LlmClient(read_settings(judge=OLLAMA)).ask_all([request])
    assert server.calls[-1].body["options"]["num_ctx"] > 10_000
    assert "truncated the prompt to 100 tokens" in reply.error


@pytest.mark.parametrize(("token_count", "is_truncated"), [(4096, True), (5020, False)])
def test_prompt_truncated_at_context_length_is_failure(token_count, is_truncated):
    with MockLlmServer(lambda _: TextReply('{"number": 0}', prompt_tokens=token_count)) as server:
        [reply] = create_client(server).ask_all([Request("Echo.", {"text": "word " * 5000}, Echo)])
    assert isinstance(reply, Failure) == is_truncated


@pytest.mark.parametrize(
    ("quote", "expected_span"),
    [
        ("Peru sold 48.", None),
        ("Chile sold 1", None),
        ("", None),
        ("**Chile** sold 12.", (4, 22)),
        ("chile  sold 12", (6, 21)),
        ("Chile ... 12", (6, 21)),
    ],
)
def test_claim_must_quote_response(quote, expected_span):
    claim = {"quote": quote, "text": "Peru sold 48.", "checks": ["at('Peru') == '48'"]}
    case = ChartCase("So, **Chile** sold 12.", read_table("Country,Sales\nPeru,48\nChile,12\n"))
    with MockLlmServer(lambda _: {"claims": [claim]}) as server:
        [result] = chart_judge(read_settings(judge="judge", api_base=server.url)).judge([case])
    if expected_span:
        assert result.claims[0].span == expected_span
    else:
        assert result.error.startswith("invalid reply: the quote")


@pytest.mark.parametrize("api_key", ["", "sk-unrelated"])
def test_login_in_url_is_sent_as_basic_authentication(api_key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", api_key)
    with MockLlmServer(echo_number) as server:
        url = server.url.replace("://", "://me:pass%40word@")
        client = LlmClient(read_settings(judge="my-model", api_base=url))
        assert count_calls(client) == 1
    expected = f"Basic {base64.b64encode(b'me:pass@word').decode()}"
    assert server.calls[0].headers.get_all("Authorization") == [expected]
    assert "word" not in json.dumps(client.describe())


def test_placeholder_key_stays_in_reason_and_real_keys_do_not(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    keys = ["sk-or-v1-0123456789", "Zx81kQ0pLm27Vb93Rt45Yh"]
    extra_body = {"upstream": {"login": keys[0]}, "fallbacks": [keys[1]], "top_k": 1}
    reply = {
        "reason": f"It cannot see anything. {' '.join(keys)}",
        "stance": "evades",
        "quality": 0,
    }
    with MockLlmServer(lambda _: reply) as server:
        judge = conflict_judge(
            read_settings(judge="judge", api_base=server.url, judge_args={"extra_body": extra_body})
        )
        [verdict] = judge.judge([ConflictCase("What?", "Red.", "Hm.", conflict=False)])
    assert verdict.reason.startswith("It cannot see anything. [hidden] [hidden]")
    assert not any(key in json.dumps(judge.describe()) for key in keys)


def test_litellm_callbacks_see_calls_to_self_hosted_server(monkeypatch):
    from judges.llm.litellm_import import litellm

    models = []

    class ModelRecorder(litellm.integrations.custom_logger.CustomLogger):
        def log_pre_api_call(self, model, messages, kwargs):
            models.append(model)

    # litellm sets up plain functions as callbacks only before the first call of a process.
    monkeypatch.setattr(litellm, "input_callback", [ModelRecorder()])
    with MockLlmServer(echo_number) as server:
        count_calls(create_client(server))
    assert models == ["judge"]
