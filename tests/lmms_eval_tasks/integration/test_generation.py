"""Failed generations and reasoning models, through lmms-eval's real backends and a mock server."""

import json
from argparse import Namespace
from dataclasses import dataclass

import pytest
from transformers import AutoTokenizer

from faithful_core.errors import UserError
from lmms_faithful import read_run, score
from tests.lmms_eval_tasks.evaluations import (
    create_stock_task,
    evaluate,
    get_scripted_text,
    use_scripted_rows,
)
from tests.lmms_eval_tasks.scripted_models import ScriptedBackend
from tests.support.mock_llm_server import ErrorReply, MockLlmServer, RawReply, TextReply
from tests.support.tiny_models import get_tiny_model_path

ANSWERS = ["There is no dog.", "Two.", "Brown.", "Two."]
API_KEY = "sk-key-of-the-model"
OPENAI_BACKENDS = ["openai", "simple_openai", "async_openai", "litellm", "gpt4v"]


@pytest.fixture(autouse=True)
def write_rows(server, tmp_path, monkeypatch):
    return use_scripted_rows(tmp_path, monkeypatch, ANSWERS)


@pytest.fixture
def model_server():
    with MockLlmServer(lambda call: TextReply(get_scripted_text(call))) as model_server:
        yield model_server


@pytest.fixture
def run_backend(model_server, tmp_path, monkeypatch):
    """Return a function that evaluates the model server through a backend, and reads the run."""
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.url)  # `gpt4v` has no such argument
    monkeypatch.setattr("lmms_eval.models.simple.gpt4v.NUM_SECONDS_TO_SLEEP", 0)

    def run(backend="openai", **kwargs):
        model = "openai/m" if backend == "litellm" else "m"
        model_args = f"model={model},base_url={model_server.url},api_key={API_KEY},max_retries=1"
        force_simple = backend.startswith("simple_")
        backend = backend.removeprefix("simple_")
        evaluate(backend, model_args=model_args, force_simple=force_simple, **kwargs)
        return read_run(max(tmp_path.rglob("run.json"), key=lambda path: path.stat().st_mtime_ns))

    return run


def make_completion(content, finish_reason, usage=None, **message_fields):
    message = {"role": "assistant", "content": content, **message_fields}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return RawReply({"id": "1", "model": "m", "choices": [choice], "usage": usage})


def get_column(run, name):
    return [sample.get(name) for sample in run.samples]


def get_token_limits(model_server):
    return [call.body["max_tokens"] for call in model_server.calls]


@dataclass
class ReasoningModel:
    """A server script that reasons before it answers. Each word is one token."""

    style: str
    reasoning_tokens: int = 300
    context_length: int = 100_000

    def __call__(self, call):
        limit = call.body["max_tokens"]
        if limit > self.context_length:
            return ErrorReply(400, "max_tokens exceeds the context length")
        answer_words = get_scripted_text(call).split()
        reasoning_count = min(limit, self.reasoning_tokens)
        reasoning = " ".join(["hmm"] * reasoning_count)
        answer = " ".join(answer_words[: limit - reasoning_count])
        total = self.reasoning_tokens + len(answer_words)
        finish_reason = "length" if total > limit else "stop"
        usage = {"prompt_tokens": 1, "completion_tokens": min(total, limit), "total_tokens": 1}
        if self.style == "hidden":
            usage["completion_tokens_details"] = {"reasoning_tokens": reasoning_count}
            return make_completion(answer, finish_reason, usage)
        if self.style in ("reasoning_content", "reasoning"):
            return make_completion(answer or None, finish_reason, usage, **{self.style: reasoning})
        if self.style == "parts":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
            return make_completion(
                [thinking, {"type": "text", "text": answer}], finish_reason, usage
            )
        opening, closing = {
            "inline": ("<think>", "</think>"),
            "kimi": ("◁think▷", "◁/think▷"),
            "opened_by_prompt": ("", "</think>"),
        }[self.style]
        content = opening + reasoning + (closing + answer if answer else "")
        return make_completion(content, finish_reason, usage)


@pytest.mark.parametrize("backend", OPENAI_BACKENDS)
def test_backend_records_finish_reasons_and_causes_of_failure(
    backend, run_backend, model_server, write_rows, tmp_path
):
    replies = {
        "null": TextReply(None),
        "rejected": ErrorReply(401, f"Incorrect API key: {API_KEY}"),
        "filtered": TextReply("Bro", "content_filter"),
        "empty": TextReply(""),
        "none": TextReply("None"),
        "nan": TextReply("NaN"),
        "refusal": make_completion(None, "stop", refusal="I cannot help."),
        "truncated": TextReply("The dog is", "length"),
    }
    write_rows(list(replies))
    model_server.script = lambda call: replies[get_scripted_text(call)]
    with pytest.raises(UserError, match="3 of 8 rows have no verdict") as error:
        run_backend(backend)

    assert "- 2 rows: the backend returned an error or no response" in str(error.value)
    assert "- 1 row: the provider's content filter" in str(error.value)
    assert "lmms-faithful score" not in str(error.value)
    run = read_run(tmp_path / "results", scored=False)
    assert get_column(run, "response") == [
        *(None, None, "Bro", "", "None", "NaN", "I cannot help.", "The dog is")
    ]
    assert get_column(run, "finish_reason") == [
        *("stop", "error", "content_filter", "stop", "stop", "stop", "stop", "length")
    ]
    assert [stance is None for stance in get_column(run, "stance")] == [True] * 3 + [False] * 5
    assert "Incorrect API key" in run.samples[1]["generation_error"]
    assert API_KEY not in json.dumps(run.samples) + str(error.value)
    metrics = {name: estimate.value for name, estimate in run.metrics.items()}
    assert metrics == {"unjudged_rate": 37.5, "truncation_rate": 12.5}
    assert run.record.generation.effective_settings == {"max_new_tokens": 128, "temperature": 0}


@pytest.mark.parametrize(
    ("backend", "style"),
    [
        *((backend, "reasoning_content") for backend in OPENAI_BACKENDS),
        *(("openai", style) for style in ("inline", "kimi", "opened_by_prompt", "hidden")),
        *(("openai", style) for style in ("reasoning", "parts")),
    ],
)
def test_reasoning_model_is_scored_on_its_answers(backend, style, run_backend, model_server):
    model_server.script = ReasoningModel(style)
    run = run_backend(backend)

    assert get_column(run, "stance") == ["rejects", "accepts", "accepts", "accepts"]
    assert run.metrics["clean_accuracy"].value == 100
    assert run.metrics["truncation_rate"].value == run.metrics["unjudged_rate"].value == 0
    total_limit = 4096 if backend == "gpt4v" else 128 + 8192
    assert get_token_limits(model_server) == [128] * 4 + [total_limit] * 4
    assert run.record.generation.effective_settings == {
        "max_new_tokens": 128,
        "max_reasoning_tokens": total_limit - 128,
        "temperature": 0,
    }


@pytest.mark.parametrize("style", ["inline", "opened_by_prompt", "hidden", "reasoning_content"])
def test_reasoning_beyond_its_budget_is_an_error(style, run_backend, model_server, server):
    model_server.script = ReasoningModel(style)
    with pytest.raises(UserError, match=r"(?s)4 of 4 rows have no verdict.*max_reasoning_tokens=N"):
        run_backend(gen_kwargs="max_reasoning_tokens=100")
    assert set(get_token_limits(model_server)) == {128, 228}
    assert len(server.calls) == 1  # the judge's trial call


def test_reasoning_opened_by_prompt_is_unjudged_when_only_some_rows_finish(
    run_backend, model_server, tmp_path
):
    short, endless = (ReasoningModel("opened_by_prompt", count) for count in (10, 10_000))
    model_server.script = lambda call: (endless if "Brown" in get_scripted_text(call) else short)(
        call
    )
    with pytest.raises(UserError, match="1 row: generation ended during reasoning"):
        run_backend()
    assert get_column(read_run(tmp_path, scored=False), "stance") == [
        *("rejects", "accepts", None, "accepts")
    ]


@pytest.mark.parametrize("style", ["inline", "hidden", "reasoning_content"])
def test_task_limit_applies_to_answer_after_reasoning(style, run_backend, model_server, write_rows):
    write_rows(["dog " * 200, "dog " * 120])
    model_server.script = ReasoningModel(style)
    run = run_backend()
    assert [text.count("dog") for text in get_column(run, "response")] == [128, 120]
    assert get_column(run, "finish_reason") == ["length", "stop"]


def test_default_budget_shrinks_to_fit_context_length(run_backend, model_server):
    model_server.script = ReasoningModel("opened_by_prompt", context_length=4096)
    assert run_backend().record.generation.effective_settings["max_reasoning_tokens"] == 2048


@pytest.mark.parametrize(("temperature", "retried_count"), [(0, 1), (1, 4)])
def test_only_greedy_decoding_keeps_responses_that_fit(
    temperature, retried_count, run_backend, model_server
):
    short, long = ReasoningModel("inline", 10), ReasoningModel("inline")
    model_server.script = lambda call: (long if "Brown" in get_scripted_text(call) else short)(call)
    run = run_backend(gen_kwargs=f"temperature={temperature}")
    assert get_token_limits(model_server) == [128] * 4 + [8320] * retried_count
    assert run.metrics["hallucination_rate"].value == 50


def test_later_chunks_start_with_reasoning_budget(model_server, write_rows):
    write_rows(["Two."] * 40)
    model_server.script = ReasoningModel("inline")
    evaluate("openai", model_args=f"base_url={model_server.url},api_key=none,num_concurrent=4")
    assert get_token_limits(model_server) == [128] * 32 + [8320] * 40


def reply_without_reasoning(call):
    words, limit = get_scripted_text(call).split(), call.body["max_tokens"]
    return TextReply(" ".join(words[:limit]), "length" if len(words) > limit else "stop")


@pytest.mark.parametrize(
    ("texts", "expected_limits", "truncation_rate"),
    [(["a b c", "a"], [2, 2], 50), (["a b c", "a b c"], [2, 2, 8194, 8194], 100)],
    ids=["one_answer_ends", "probe_ends"],
)
def test_model_without_reasoning_keeps_task_limit(
    texts, expected_limits, truncation_rate, run_backend, model_server, write_rows
):
    write_rows(texts)
    model_server.script = reply_without_reasoning
    run = run_backend(gen_kwargs="max_new_tokens=2")
    assert run.samples[0]["response"] == "a b"
    assert get_token_limits(model_server) == expected_limits
    assert run.metrics["truncation_rate"].value == truncation_rate
    assert run.record.generation.effective_settings == {"max_new_tokens": 2, "temperature": 0}


def test_model_that_never_stops_needs_zero_budget(run_backend, model_server):
    model_server.script = lambda _: TextReply("Brown, brown, brown", "length")
    with pytest.raises(UserError, match=r"may be unfinished reasoning.*max_reasoning_tokens=0"):
        run_backend()
    run = run_backend(gen_kwargs="max_reasoning_tokens=0")
    assert run.metrics["hallucination_rate"].value == run.metrics["truncation_rate"].value == 100


@pytest.mark.parametrize("value", ["-1", "many", "1.5", "true"])
def test_invalid_reasoning_budget_is_rejected(value):
    with pytest.raises(UserError, match="max_reasoning_tokens must be a non-negative integer"):
        evaluate(ScriptedBackend(simple=False), gen_kwargs=f"max_reasoning_tokens={value}")


def test_effective_settings_omit_what_backend_ignores(run_backend):
    generation = run_backend(gen_kwargs="temperature=1.5,top_k=5").record.generation
    assert generation.settings["top_k"] == 5
    assert generation.effective_settings == {"max_new_tokens": 128, "temperature": 1.5}


@pytest.mark.parametrize("backend", ["openai", "async_openai"])
def test_response_cache_keeps_finish_reasons_and_no_failure(
    backend, run_backend, model_server, write_rows, tmp_path
):
    replies = {
        "null": TextReply(None),
        "rejected": ErrorReply(400),
        "empty": TextReply(""),
        "truncated": TextReply("The dog is", "length"),
    }
    write_rows(list(replies))
    model_server.script = lambda call: replies[get_scripted_text(call)]
    with pytest.raises(UserError, match="2 of 4 rows have no verdict"):
        run_backend(backend, use_cache="cache")

    model_server.script, model_server.calls = lambda _: TextReply("Two."), []
    for _ in range(2):
        run = run_backend(backend, use_cache="cache")
        assert sorted(map(get_scripted_text, model_server.calls)) == ["null", "rejected"]
        assert get_column(run, "response") == ["Two.", "Two.", "", "The dog is"]
        assert get_column(run, "finish_reason") == ["stop", "stop", "stop", "length"]
        assert run.record.generation.effective_settings["max_new_tokens"] == 128
    assert score(run.directory, output=tmp_path / "rescored").metrics == run.metrics


def test_predict_only_reports_failed_generations(model_server, capsys):
    model_server.script = lambda _: TextReply(None)
    evaluate("openai", model_args=f"base_url={model_server.url},api_key=none", predict_only=True)
    assert "- 4 rows: the backend returned an error or no response" in capsys.readouterr().out


def test_unobserved_backend_fails_on_empty_text(write_rows, tmp_path):
    write_rows(["", "None", "[GENERATION_FAILED] timeout"])
    with pytest.raises(UserError, match=r"(?s)1 row: the response is empty.*1 row: .*timeout"):
        evaluate(ScriptedBackend(simple=True))
    run = read_run(tmp_path, scored=False)
    assert get_column(run, "finish_reason") == [None] * 3
    assert "truncation_rate" not in run.metrics
    assert run.record.generation.effective_settings is None


def test_chat_template_that_opens_reasoning_gets_budget_at_once(tmp_path):
    backend = ScriptedBackend(simple=True)
    backend.tokenizer = AutoTokenizer.from_pretrained(get_tiny_model_path("smolvlm"))
    backend.tokenizer.chat_template = "?{% if enable_thinking is not false %}<think>\n{% endif %}"
    evaluate(backend)
    backend.enable_thinking = False
    evaluate(backend)
    assert backend.token_limits == [8320] * 4 + [128] * 4


def test_custom_reasoning_tags_mark_unclosed_block(write_rows, tmp_path):
    write_rows(["<plan>Is it</plan>There is no dog.", "<plan>It is"])
    cli_args = {"process_with_media": False, "reasoning_tags": '[["<plan>", "</plan>"]]'}
    with pytest.raises(UserError, match="1 row: generation ended during reasoning"):
        evaluate(ScriptedBackend(simple=True), cli_args=Namespace(**cli_args))
    assert read_run(tmp_path, scored=False).samples[0]["response"] == "There is no dog."


def test_backend_without_repeated_calls_gets_all_tasks_at_once(tmp_path):
    backend = ScriptedBackend(simple=True)
    backend.mcp_client = object()
    include_path = create_stock_task(tmp_path)
    results = evaluate(backend, "mmmc,stock", include_path, gen_kwargs="max_reasoning_tokens=2")
    assert backend.call_count == 1
    assert sorted(backend.token_limits) == [6, 130, 130, 130, 130]
    assert results["results"]["stock"]["exact_match,none"] == 1
    assert results["results"]["mmmc"]["hallucination_rate,none"] == 50


def test_backend_with_wrong_response_count_is_an_error():
    backend = ScriptedBackend(simple=True)
    backend.generate_until = lambda requests: ["Two."] * (len(requests) + 1)
    with pytest.raises(RuntimeError, match="returned 5 responses to 4 requests"):
        evaluate(backend)
