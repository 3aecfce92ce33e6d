import pytest

from adapters.errors import ModelError
from adapters.loading import load
from adapters.requests import (
    decode_until_stop_string,
    get_effective_settings,
    parse_decoding,
    parse_stop_strings,
)
from tests.support.tiny_models import get_tiny_model_path


@pytest.fixture(scope="module")
def vlm():
    return load(get_tiny_model_path("llava"))


@pytest.mark.parametrize(
    ("settings", "temperature"),
    [
        ({}, 0),
        ({"do_sample": False, "temperature": 0.7}, 0),
        ({"do_sample": True, "temperature": 0}, 0),
        ({"do_sample": True}, 1),
        ({"temperature": 0.7, "top_p": None}, 0.7),
    ],
)
def test_parse_decoding_is_greedy_unless_task_samples(vlm, settings, temperature):
    assert parse_decoding(vlm, settings).temperature == temperature


def test_parse_decoding_keeps_prefix_sharing_for_stock_settings(vlm, caplog):
    stock = {
        "max_new_tokens": 16,
        "temperature": 0.0,
        "top_p": 0,
        "num_beams": 1,
        "until": ["\n\n"],
    }
    decoding = parse_decoding(vlm, stock | {"image_aspect_ratio": "original"})
    assert (decoding.max_new_tokens, decoding.stop, decoding.extra) == (16, None, {})
    assert "image_aspect_ratio" in caplog.text
    assert parse_decoding(vlm, {"num_beams": 3}).extra == {"num_beams": 3}


def test_parse_decoding_defaults_to_checkpoint_repetition_penalty():
    vlm = load(get_tiny_model_path("qwen2_vl"))
    vlm.generation_config.repetition_penalty = 1.05
    assert parse_decoding(vlm, {}).repetition_penalty == 1.05
    assert parse_decoding(vlm, {"repetition_penalty": 1}).repetition_penalty == 1


@pytest.mark.parametrize("settings", [{"max_new_tokens": 0}, {"max_new_tokens": "many"}])
def test_parse_decoding_error_names_invalid_setting(vlm, settings):
    with pytest.raises(ModelError, match="max_new_tokens"):
        parse_decoding(vlm, settings)


def test_effective_settings_show_that_do_sample_false_ignores_temperature(vlm):
    settings = get_effective_settings(vlm, {"do_sample": False, "temperature": 1.5, "top_k": 5})
    assert (settings["do_sample"], settings["temperature"], settings["top_k"]) == (False, 0, 0)
    assert (settings["max_new_tokens"], settings["max_reasoning_tokens"]) == (1024, 8192)


def test_stop_string_inside_reasoning_is_ignored(vlm):
    ids = vlm.prompter.response_ids("<think>a; b</think> c; d")
    assert decode_until_stop_string(vlm, ids, [";"]) == "<think>a; b</think> c"
    stop = parse_decoding(vlm, {"until": [";"]}).stop
    assert not stop(None, vlm.prompter.response_ids("<think>a;")[:-1])


def test_stop_condition_requires_complete_stop_string(vlm):
    stop = parse_decoding(vlm, {"until": ["Q:", "\n"]}).stop
    texts = ["a Q", "a Q:", "\n", "\na", "\na\n"]
    ended = [stop(None, vlm.prompter.response_ids(text)[:-1]) for text in texts]
    assert ended == [False, True, False, False, True]


def test_decode_ends_at_earliest_stop_string(vlm):
    ids = vlm.prompter.response_ids("one.\n\ntwo; three:")
    assert (
        decode_until_stop_string(vlm, ids, parse_stop_strings({"until": [":", "\n\n", ";"]}))
        == "one.\n\ntwo"
    )
    assert parse_stop_strings({"until": "END"}) == ["END"]
