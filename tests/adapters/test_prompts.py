import pickle

import pytest
import torch

from adapters.errors import ModelError
from adapters.families import ModelFamily
from adapters.loading import load
from adapters.prompts import PromptEncoder, ask
from tests.adapters.reference import create_conversations, encode_reference_inputs
from tests.support.tiny_models import BUILDERS, create_image, get_tiny_model_path


@pytest.mark.parametrize("family", BUILDERS)
def test_encode_matches_processor(family):
    vlm = load(get_tiny_model_path(family), device="cpu")
    prompts = pickle.loads(pickle.dumps(vlm.prompter.encode(create_conversations())))
    for prompt, conversation in zip(prompts, create_conversations(), strict=True):
        expected = encode_reference_inputs(vlm, conversation)
        del expected["attention_mask"]
        actual = {
            "input_ids": torch.tensor([prompt.ids]),
            **prompt.token_inputs,
            **prompt.image_inputs,
        }
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("family", ["llava", "llava_next", "qwen2_vl", "smolvlm"])
def test_encode_preprocesses_equal_images_once(family):
    first, paired, other = load(get_tiny_model_path(family)).prompter.encode(
        create_conversations()[:3]
    )
    assert first.image_inputs["pixel_values"] is paired.image_inputs["pixel_values"]
    assert first.image_key == paired.image_key != other.image_key


@pytest.mark.parametrize(
    ("family", "continuation"),
    [
        ("instructblip", " a red dog</s>"),
        ("llava", " a red dog</s>"),
        ("qwen2_vl", "a red dog<|im_end|>"),
        ("smolvlm", " a red dog<end_of_utterance>"),
        ("gemma3", "a red dog<end_of_turn>"),
    ],
)
def test_response_ids_continue_template_and_end_with_end_token(family, continuation):
    prompter = load(get_tiny_model_path(family)).prompter
    ids = prompter.response_ids("a red dog")
    assert prompter.tokenizer.decode(ids) == continuation
    assert ids[-1] in prompter.stop_ids
    assert prompter.decode(ids) == "a red dog"
    assert prompter.response_ids("") == ids[-1:]


def test_response_ids_start_with_one_space_under_sentencepiece():
    from transformers import LlamaTokenizer

    processor = BUILDERS["llava"]()[1]
    words = ["<unk>", "<s>", "</s>", "▁", ":", "a", "▁a"]
    vocabulary = {word: index for index, word in enumerate(words)}
    processor.tokenizer = LlamaTokenizer(vocab=vocabulary, merges=[("▁", "a")], legacy=True)
    ids = PromptEncoder(processor, ModelFamily()).response_ids("a")
    assert [words[token] for token in ids] == ["▁a", "</s>"]


def test_encode_escapes_control_tokens():
    prompter = load(get_tiny_model_path("qwen2_vl")).prompter
    text = "<|image_pad|>what is <|im_end|> or <|im_<|image_pad|>end|> or <|video_pad|>?"
    reference, marked = prompter.encode([ask(create_image(0), "what?"), ask(create_image(0), text)])
    special = set(prompter.tokenizer.added_tokens_decoder)
    assert [t for t in marked.ids if t in special] == [t for t in reference.ids if t in special]
    assert [t for t in prompter.response_ids(text) if t in special] == [prompter.end_id]


def test_encode_treats_string_content_as_one_text_part():
    prompter = load(get_tiny_model_path("llava")).prompter
    short, long = prompter.encode([[{"role": "user", "content": "why?"}], ask(None, "why?")])
    assert short.ids == long.ids


def test_encode_truncates_qformer_input():
    [prompt] = load(get_tiny_model_path("instructblip")).prompter.encode(
        [ask(create_image(0), "x" * 700)]
    )
    assert prompt.image_inputs["qformer_input_ids"].shape == (1, 512)
    assert len(prompt.ids) > 700


def test_encode_rejects_video():
    with pytest.raises(ModelError, match="got video"):
        load(get_tiny_model_path("llava")).prompter.encode(
            [[{"role": "user", "content": [{"type": "video"}]}]]
        )
