import asyncio
import itertools
import sqlite3
import threading
import time
from contextlib import closing
from email.utils import formatdate

import pytest
from PIL import Image

from faithful_core.errors import JudgeUnavailableError
from judges.base import Failure
from judges.llm.client import LlmClient
from judges.llm.errors import classify_endpoint_error
from judges.llm.request import Request
from judges.settings import read_settings
from tests.judges.llm.echo_requests import (
    Echo,
    create_client,
    echo_number,
    make_echo_requests,
    script_replies,
    start_client_process,
)
from tests.support.mock_llm_server import (
    HANG,
    RESET,
    ErrorReply,
    MockLlmServer,
    RawReply,
    TextReply,
)


def test_ask_all_preserves_order_and_deduplicates_requests():
    with MockLlmServer(echo_number) as server:
        judge = create_client(server, "openai/gpt-4o")
        replies = judge.ask_all(make_echo_requests(20) * 2)
    assert [reply.number for reply in replies] == [*range(20), *range(20)]
    assert len(server.calls) == judge.usage.calls == 20
    assert (judge.usage.prompt_tokens, judge.usage.completion_tokens) == (2000, 200)
    assert judge.usage.cost == pytest.approx(2000 * 2.5e-6 + 200 * 10e-6)


def test_cache_key_covers_every_input_that_affects_reply(tmp_path):
    image_path = tmp_path / "chart.png"
    with MockLlmServer(echo_number) as server, MockLlmServer(echo_number) as other:

        def count_calls(judge, requests=None):
            judge.ask_all(requests or make_echo_requests(1))
            return judge.usage.calls

        assert count_calls(create_client(server)) == 1
        assert count_calls(create_client(server, concurrency=3, judge_args={})) == 0
        assert count_calls(create_client(other)) == 1
        assert count_calls(create_client(server, "openai/another")) == 1
        assert count_calls(create_client(server, judge_args={"seed": 1})) == 1
        assert count_calls(create_client(server), make_echo_requests(1, "Repeat.")) == 1
        for color, expected in (("red", 1), ("red", 0), ("blue", 1)):
            Image.new("RGB", (8, 8), color).save(image_path)
            assert (
                count_calls(create_client(server), [Request("", {"number": 1}, Echo, image_path)])
                == expected
            )


def test_invalid_api_key_is_sent_once_and_redacted(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-logs")
    with (
        MockLlmServer(lambda call: ErrorReply(401, f"Incorrect key {call.key}")) as server,
        pytest.raises(JudgeUnavailableError, match="refused the API key") as raised,
    ):
        create_client(server).ask_all(make_echo_requests(50))
    assert [call.key for call in server.calls] == ["sk-not-for-logs"]
    assert "sk-not-for-logs" not in str(raised.value)


@pytest.mark.parametrize(
    ("scripted_reply", "message"),
    [
        (ErrorReply(404), "was not found"),
        (
            ErrorReply(429, "You exceeded your quota, check your plan and billing details."),
            "credit",
        ),
        (ErrorReply(500), "failed a test request"),
        (TextReply("Looks fine to me!"), "does not match the schema"),
    ],
)
def test_check_reports_cause_of_failure(scripted_reply, message):
    with (
        MockLlmServer(lambda _: scripted_reply) as server,
        pytest.raises(JudgeUnavailableError, match=message),
    ):
        create_client(server, attempts=1).check(make_echo_requests(1)[0])


@pytest.mark.parametrize(
    ("judge", "message"), [("gpt-typo-9", "Unknown judge"), ("openai/gpt-4o", "OPENAI_API_KEY")]
)
def test_check_rejects_unknown_model_or_missing_key_without_call(judge, message, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(JudgeUnavailableError, match=message):
        LlmClient(read_settings(judge=judge)).check(make_echo_requests(1)[0])


def test_self_hosted_server_receives_unprefixed_model_name():
    with MockLlmServer(echo_number) as server:
        create_client(server, "Qwen/Qwen2.5-72B").ask_all(make_echo_requests(1))
    assert server.calls[0].body["model"] == "Qwen/Qwen2.5-72B"


@pytest.mark.parametrize("code", [429, 503])
def test_retry_waits_for_retry_after_header(code):
    with MockLlmServer(
        script_replies([ErrorReply(code, headers={"Retry-After": "1.5"})])
    ) as server:
        assert create_client(server).ask_all(make_echo_requests(1)) == [Echo(number=0)]
    assert server.calls[1].time - server.calls[0].time >= 1.5


def test_retry_after_header_accepts_http_date():
    error = classify_endpoint_error(
        "judge", 429, "slow down", formatdate(time.time() + 100, usegmt=True)
    )
    assert 60 < error.retry_after <= 100


@pytest.mark.parametrize(
    ("scripted_reply", "calls"),
    [
        (ErrorReply(500), 2),
        (ErrorReply(429), 2),
        (ErrorReply(429, headers={"Retry-After": "86400"}), 1),
        (ErrorReply(400, "maximum context length exceeded"), 1),
        (HANG, 2),
        (RESET, 2),
        (RawReply(b"<html>Bad gateway</html>"), 2),
        (RawReply(b'{"choices": []}'), 2),
        (TextReply('The number is 0. Or, as JSON, {"number": 0} perhaps.'), 2),
        (TextReply('{"number": "many"}'), 2),
        (TextReply('{"number": 0}', finish_reason="length"), 2),
        (TextReply(None, finish_reason="content_filter"), 1),
        (TextReply(None), 2),
    ],
)
@pytest.mark.usefixtures("warm_litellm")
def test_failed_request_has_bounded_attempts_and_is_not_cached(scripted_reply, calls):
    with MockLlmServer(lambda _: scripted_reply) as server:
        timeout = 2 if scripted_reply is HANG else 60
        [outcome] = create_client(server, attempts=2, timeout=timeout).ask_all(
            make_echo_requests(1)
        )
        assert isinstance(outcome, Failure)
        assert len(server.calls) == calls
        server.script = echo_number
        assert create_client(server).ask_all(make_echo_requests(1)) == [Echo(number=0)]


@pytest.mark.parametrize(
    "text",
    [
        '<think>Maybe {"number": 9}?</think>\n{"number": 0}',
        'Maybe {"number": 9}?</think>{"number": 0}',
        'Here it is:\n```json\n{"number": 0}\n```',
    ],
)
def test_reply_may_include_reasoning_or_code_block(text):
    with MockLlmServer(lambda _: TextReply(text)) as server:
        assert create_client(server).ask_all(make_echo_requests(1)) == [Echo(number=0)]
    assert len(server.calls) == 1


def test_invalid_reply_is_retried_with_schema_in_prompt():
    with MockLlmServer(script_replies([TextReply("zero")])) as server:
        assert create_client(server).ask_all(make_echo_requests(1)) == [Echo(number=0)]
    assert '"properties"' in server.calls[1].instructions


def test_unsupported_parameters_are_dropped_once_for_all_requests():
    def reject_optional_parameters(call):
        for name in ("temperature", "response_format"):
            if name in call.body:
                return ErrorReply(400, f"Unsupported parameter: '{name}'")
        return echo_number(call) if '"properties"' in call.instructions else TextReply("?")

    with MockLlmServer(reject_optional_parameters) as server:
        replies = create_client(server).ask_all(make_echo_requests(10))
    assert [reply.number for reply in replies] == list(range(10))
    assert len(server.calls) == 10 + 3


def test_concurrency_reaches_but_does_not_exceed_limit():
    barrier, count = threading.Barrier(6), itertools.count()

    def wait_for_six_calls(call):
        if next(count):  # the first call goes alone
            barrier.wait(30)
        return echo_number(call)

    with MockLlmServer(wait_for_six_calls) as server:
        replies = create_client(server, concurrency=6, attempts=1).ask_all(make_echo_requests(19))
    assert [reply.number for reply in replies] == list(range(19))
    assert server.max_in_flight == 6


def test_rate_limit_lowers_concurrency_until_all_requests_succeed():
    def limit_to_three_calls(call):
        if server.in_flight > 3:
            return ErrorReply(429)
        time.sleep(0.1)
        return echo_number(call)

    with MockLlmServer(limit_to_three_calls) as server:
        replies = create_client(server).ask_all(make_echo_requests(100))
    assert replies == [Echo(number=number) for number in range(100)]
    assert len(server.calls) < 220


def test_unresponsive_server_stops_further_requests():
    with MockLlmServer(lambda _: ErrorReply(500)) as server:
        outcomes = create_client(server, attempts=1, concurrency=4).ask_all(make_echo_requests(500))
    assert all(isinstance(outcome, Failure) for outcome in outcomes)
    assert len(server.calls) < 60


def test_concurrent_processes_share_cache():
    barrier = threading.Barrier(2)

    def wait_for_both_clients(call):
        if call.data["number"] == 0:
            barrier.wait(60)
        return echo_number(call)

    with MockLlmServer(wait_for_both_clients) as server:
        runs = [start_client_process(server, count) for count in (300, 400)]
        assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0), ("", 0)]
        third_client = create_client(server)
        assert third_client.ask_all(make_echo_requests(400)) == [
            Echo(number=number) for number in range(400)
        ]
    assert third_client.usage.calls == 0


def test_event_loop_stops_before_exit_handlers_that_a_call_registers():
    register_handler_in_call = """
import atexit, threading
from judges.llm.litellm_import import litellm

def print_state():
    is_running = any(thread.name == "judge" for thread in threading.enumerate())
    clients = litellm.in_memory_llm_clients_cache.cache_dict.values()
    is_closed = {client.is_closed() for client in clients if hasattr(client, "chat")}
    print(is_running, is_closed, file=sys.stderr)

def register_and_call(acompletion=litellm.acompletion, **arguments):
    atexit.register(print_state)
    return acompletion(**arguments)

litellm.acompletion = register_and_call
"""
    with MockLlmServer(echo_number) as server:
        process = start_client_process(server, 1, setup_code=register_handler_in_call)
        assert process.communicate()[1] == "False {True}\n"


def test_full_disk_stops_requests_and_preserves_cache():
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))"
    with MockLlmServer(echo_number) as server:
        create_client(server).ask_all(make_echo_requests(10))
        message = start_client_process(server, 5000, setup_code=limit_file_size).communicate()[1]
        assert message.startswith("Cannot use the verdict cache")
        assert message.count("\n") == 1
        assert len(server.calls) < 5000
        second_client = create_client(server)
        assert second_client.ask_all(make_echo_requests(200)) == [
            Echo(number=number) for number in range(200)
        ]
    assert second_client.usage.cached >= 10


def test_corrupt_cache_entry_is_requested_again():
    with MockLlmServer(echo_number) as server:
        create_client(server).ask_all(make_echo_requests(3))
        with (
            closing(sqlite3.connect(read_settings().cache_dir / "verdicts.sqlite")) as cache,
            cache,
        ):
            cache.execute("UPDATE verdicts SET value = replace(value, 'r\": 1', 's\": 1')")
        assert create_client(server).ask_all(make_echo_requests(3)) == [
            Echo(number=n) for n in range(3)
        ]
    assert [call.data["number"] for call in server.calls[3:]] == [1]


def test_error_quoting_row_does_not_change_options_of_other_requests():
    too_long = ErrorReply(400, "Input is too long: 'The temperature rose, says the json_schema'")
    with MockLlmServer(
        lambda call: echo_number(call) if call.data["number"] else too_long
    ) as server:
        outcomes = create_client(server).ask_all(make_echo_requests(2))
    assert isinstance(outcomes[0], Failure)
    assert outcomes[1] == Echo(number=1)
    assert server.calls[-1].body == server.calls[0].body | {
        "messages": make_echo_requests(2)[1].build_messages(include_schema=False)
    }


def test_ask_all_works_inside_running_event_loop():
    async def run_cell():
        return create_client(server).ask_all(make_echo_requests(1))

    with MockLlmServer(echo_number) as server:
        assert asyncio.run(run_cell()) == [Echo(number=0)]
