import pytest

from lmms_eval_tasks.responses import (
    FinishReason,
    GenerationFailure,
    Response,
    find_generation_failure,
    mark_unfinished_reasoning,
    parse_finish_reason,
)

CLOSED = "Is there a dog? I see none.</think>There is no dog."
UNCLOSED = "Is there a dog? I see something brown, so it may be"


@pytest.mark.parametrize(
    ("text", "finish_reason", "expected"),
    [
        (None, None, GenerationFailure.REQUEST_FAILED),
        (None, "stop", GenerationFailure.REQUEST_FAILED),
        ("Bro", "error", GenerationFailure.REQUEST_FAILED),
        ("[LMMS_EVAL_REQUEST_FAILED after 5 retries] 500", None, GenerationFailure.REQUEST_FAILED),
        ("[SAFETY_BLOCKED:OTHER]", None, GenerationFailure.REQUEST_FAILED),
        ("", None, GenerationFailure.EMPTY_RESPONSE),
        (" \n", None, GenerationFailure.EMPTY_RESPONSE),
        ("NaN", None, GenerationFailure.EMPTY_RESPONSE),
        ("", "length", GenerationFailure.UNFINISHED_REASONING),
        ("<think>It is", None, GenerationFailure.UNFINISHED_REASONING),
        ("<think>It is", "stop", GenerationFailure.UNFINISHED_REASONING),
        ("◁think▷It is", "length", GenerationFailure.UNFINISHED_REASONING),
        ("<think>It is.</think>\n", "length", GenerationFailure.UNFINISHED_REASONING),
        ("It is.</think>", None, GenerationFailure.UNFINISHED_REASONING),
        ("Bro", "content_filter", GenerationFailure.CONTENT_FILTERED),
        ("", "stop", None),
        ("<think>It is.</think>", "stop", None),
        ("NaN", "stop", None),
        ("None", None, None),
        ("N/A", None, None),
        ("Error: there is no dog.", None, None),
        ("The dog is", "length", None),
        ("<think>It is.</think>The dog is", "length", None),
        (0, None, None),
    ],
)
def test_find_generation_failure_classifies_response(text, finish_reason, expected):
    assert find_generation_failure({"response": text, "finish_reason": finish_reason}) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("STOP", "stop"),
        ("end_turn", "stop"),
        ("MAX_TOKENS", "length"),
        ("SAFETY", "content_filter"),
        ("abort", "error"),
        ("tool_calls", None),
        (None, None),
        (float("nan"), None),
    ],
)
def test_parse_finish_reason_converts_provider_names(value, expected):
    assert parse_finish_reason(value) == expected


def test_mark_unfinished_reasoning_uses_finish_reasons():
    truncated = [Response("Is", FinishReason.LENGTH)] * 99
    complete = [Response(CLOSED, FinishReason.STOP), Response(UNCLOSED, FinishReason.STOP)]
    marked = mark_unfinished_reasoning([*complete, *truncated])
    assert marked == [*complete, *[Response("<think>Is", FinishReason.LENGTH)] * 99]


def test_mark_unfinished_reasoning_uses_length_without_finish_reasons():
    texts = [CLOSED, UNCLOSED, "Two.", None]
    marked = mark_unfinished_reasoning([Response(text) for text in texts])
    assert [response.text for response in marked] == [CLOSED, f"<think>{UNCLOSED}", "Two.", None]


def test_mark_unfinished_reasoning_ignores_stray_closing_delimiter():
    responses = [Response(CLOSED), *[Response(UNCLOSED)] * 19]
    assert mark_unfinished_reasoning(responses) == responses
