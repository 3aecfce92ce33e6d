import pytest
from hypothesis import given
from hypothesis import strategies as st

from faithful_core.reasoning import (
    REASONING_DELIMITERS,
    contains_reasoning,
    find_missing_opening_delimiter,
    has_unclosed_reasoning,
    strip_reasoning,
)

plain_text = st.text(alphabet="ab .\n<>|[]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<think>A dog?</think> No dog.", "No dog."),
        ("A dog?</think>No dog.", "No dog."),
        ("<think>a</think>One <think>b</think>two", "One two"),
        ("<think>It is brown, or", ""),
        ("3 < 4 > 2", "3 < 4 > 2"),
    ],
)
def test_strip_reasoning_keeps_only_the_answer(text, expected):
    assert strip_reasoning(text) == expected


MODEL_OUTPUTS = {
    "kimi_vl": "◁think▷A dog?◁/think▷No dog.",
    "kimi_k3": "<|open|>think<|sep|>A dog?<|close|>think<|sep|><|open|>response<|sep|>No dog."
    "<|close|>response<|sep|><|close|>message<|sep|>",
    "gemma_4": "<|channel>thought\nA dog?<channel|>No dog.<turn|>",
    "mistral": "[THINK]A dog?[/THINK]No dog.",
    "gpt_oss": "<|channel|>analysis<|message|>A dog?<|end|><|start|>assistant"
    "<|channel|>final<|message|>No dog.<|return|>",
    "seed": "<seed:think>A dog?</seed:think>No dog.",
    "minimax": "<mm:think>A dog?</mm:think>No dog.",
    "cohere": "<|START_THINKING|>A dog?<|END_THINKING|><|START_RESPONSE|>No dog.<|END_RESPONSE|>",
    "inkling": "<|content_thinking|>A dog?<|end_message|><|message_model|><|content_text|>No dog."
    "<|end_message|>",
}


@pytest.mark.parametrize("model", MODEL_OUTPUTS)
def test_strip_reasoning_supports_model_format(model):
    assert strip_reasoning(MODEL_OUTPUTS[model]) == "No dog."


@given(st.sampled_from(REASONING_DELIMITERS), plain_text, plain_text)
def test_reasoning_functions_agree_on_every_delimiter_pair(delimiters, reasoning, answer):
    opening, closing = delimiters
    complete, truncated = opening + reasoning + closing + answer, opening + reasoning
    opened_by_prompt = reasoning + closing + answer
    texts = [complete, truncated, opened_by_prompt, answer]

    assert [strip_reasoning(text) for text in texts] == [answer.strip(), "", *[answer.strip()] * 2]
    assert [contains_reasoning(text) for text in texts] == [True, True, True, False]
    assert [has_unclosed_reasoning(text) for text in texts] == [False, True, False, False]
    assert [find_missing_opening_delimiter(text) for text in texts] == [None, None, opening, None]
