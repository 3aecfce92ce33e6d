"""Thinking models: the chat template's variables, reasoning delimiters and the token budgets."""

import shutil

import pytest
import torch

from adapters.batching import generate_responses
from adapters.errors import ModelError
from adapters.lmms_backend import HfVlm
from adapters.loading import load
from adapters.prompts import ask
from tests.adapters.reference import add_lora
from tests.support.tiny_models import create_image, get_thinking_model_path, get_tiny_model_path


def render_prompt(vlm):
    [prompt] = vlm.prompter.encode([ask(None, "why?")])
    return vlm.prompter.tokenizer.decode(prompt.ids)


def generate_scripted(vlm, text, **generation_kwargs):
    """Force the model to continue with `text` and its end token, and return the response."""
    script = [*vlm.prompter.tokenizer(text, add_special_tokens=False).input_ids]
    script.append(vlm.prompter.end_id)
    steps = iter(script + script[-1:] * 50)

    def force_token(_, __, logits):
        return torch.zeros_like(logits).index_fill(-1, torch.tensor(next(steps)), 1.0)

    with vlm.base_model.get_output_embeddings().register_forward_hook(force_token):
        loaders = [lambda: ask(create_image(0), "why?")]
        [(_, response)] = generate_responses(vlm, loaders, generation_kwargs)
    return response.text, response.finish_reason


@pytest.mark.parametrize("has_prefix_sharing", [True, False])
@pytest.mark.parametrize(
    ("continuation", "reasoning_limit", "expected"),
    [
        ("Z" * 30 + "</think>XY", 50, ("<think>" + "Z" * 30 + "</think>XY", "stop")),
        ("Z" * 30 + "</think>" + "X" * 9, 50, ("<think>" + "Z" * 30 + "</think>XXXXX", "length")),
        ("Z</think>" + "X" * 9, 50, ("<think>Z</think>XXXXX", "length")),
        ("Z" * 30 + "</think>XY", 12, ("<think>" + "Z" * 12, "length")),
    ],
    ids=["complete", "answer truncated", "short reasoning", "reasoning truncated"],
)
def test_token_limit_applies_to_answer_after_reasoning(
    continuation, reasoning_limit, expected, has_prefix_sharing
):
    vlm = load(get_thinking_model_path(), device="cpu")
    vlm.shares_prefixes = has_prefix_sharing
    settings = {"max_new_tokens": 5, "max_reasoning_tokens": reasoning_limit}
    assert generate_scripted(vlm, continuation, **settings) == expected


def test_reasoning_that_model_opens_has_separate_budget():
    vlm = load(get_tiny_model_path("llava"), device="cpu")
    text = "<think>" + "Z" * 40 + "</think>XY"
    assert generate_scripted(vlm, text, max_new_tokens=10) == (text, "stop")
    assert generate_scripted(vlm, "Z" * 40, max_new_tokens=10) == ("Z" * 10, "length")


def test_special_reasoning_delimiters_survive_decoding(tmp_path):
    directory = shutil.copytree(get_tiny_model_path("llava"), tmp_path / "model")
    processor = load(directory).processor
    processor.tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    processor.save_pretrained(directory)
    prompter = load(directory).prompter
    ids = prompter.response_ids("<think>a</think>b")
    assert ids[0] == prompter.tokenizer.convert_tokens_to_ids("<think>")
    assert prompter.decode([*ids, prompter.tokenizer.pad_token_id]) == "<think>a</think>b"


@pytest.mark.parametrize(
    ("answer", "continuation"),
    [("no", "</think>no<|im_end|>"), ("<think>hm</think>no", "hm</think>no<|im_end|>")],
)
def test_response_ids_close_reasoning_that_prompt_opens(answer, continuation):
    prompter = load(get_thinking_model_path()).prompter
    assert prompter.tokenizer.decode(prompter.response_ids(answer)) == continuation


def test_enable_thinking_selects_prompt_format():
    assert render_prompt(load(get_thinking_model_path())).endswith("assistant\n<think>\n")
    for argument in ("enable_thinking=False", 'chat_template_kwargs={"enable_thinking": false}'):
        vlm = HfVlm.create_from_arg_string(f"pretrained={get_thinking_model_path()},{argument}").vlm
        assert render_prompt(vlm).endswith("<think>\n\n</think>\n\n")
        assert generate_scripted(vlm, "Z" * 9, max_new_tokens=5) == ("ZZZZZ", "length")


def test_template_variables_are_saved_with_adapter(tmp_path):
    trained = add_lora(load(get_thinking_model_path(), enable_thinking=False))
    trained.model.save_pretrained(tmp_path)
    trained.save_processor(tmp_path)
    assert render_prompt(load(None, peft=tmp_path)).endswith("</think>\n\n")
    assert render_prompt(load(None, peft=tmp_path, enable_thinking=True)).endswith("<think>\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enable_thinking": True}, "does not use enable_thinking"),
        ({"enable_thinking": "no"}, "must be True or False"),
        ({"chat_template_kwargs": {"reasoning_effort": "low"}}, "does not use reasoning_effort"),
        ({"chat_template_kwargs": "low"}, "must be a JSON object"),
    ],
)
def test_load_rejects_ineffective_template_variable(options, message):
    with pytest.raises(ModelError, match=message):
        load(get_tiny_model_path("llava"), **options)


def test_enable_thinking_false_is_accepted_by_model_without_reasoning():
    path = get_tiny_model_path("llava")
    assert render_prompt(load(path, enable_thinking=False)) == render_prompt(load(path))
