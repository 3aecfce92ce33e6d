import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from adapters.errors import ModelError
from adapters.generation import Decoding, generate
from adapters.likelihood import response_logprobs
from adapters.loading import load, load_adapter
from adapters.prompts import ask
from tests.adapters.reference import add_lora, create_conversations
from tests.support.tiny_models import CURRENT_FAMILIES, FAMILIES, create_image, get_tiny_model_path


def compute_logprobs(vlm):
    return response_logprobs(vlm, vlm.prompter.encode(create_conversations()[:1]), [[50, 60]])[0]


def save_adapter(directory, family="llava", **options):
    vlm = add_lora(load(get_tiny_model_path(family), device="cpu", processor_options=options))
    vlm.model.save_pretrained(directory)
    vlm.save_processor(directory)
    return vlm


def edit_weights(path, edit):
    weights = load_file(path)
    edit(weights, sorted(weights)[0])
    save_file(weights, path.with_name("edited"), {"format": "pt"})
    path.with_name("edited").replace(path)


@pytest.mark.parametrize(
    "family", [*FAMILIES, *CURRENT_FAMILIES, "instructblip_t5", "unregistered"]
)
def test_lora_adapts_only_language_model_and_reloads(family, tmp_path):
    trained = save_adapter(tmp_path, family)
    adapted = [name for name, weight in trained.model.named_parameters() if weight.requires_grad]
    assert all(re.search("language_model|text_model", name) for name in adapted)
    assert not any("lm_head" in name for name in adapted)
    assert len(adapted) >= 2 * 2 * 7

    torch.testing.assert_close(
        compute_logprobs(load(None, peft=tmp_path, device="cpu")), compute_logprobs(trained)
    )
    assert not torch.allclose(
        compute_logprobs(load(get_tiny_model_path(family), device="cpu")), compute_logprobs(trained)
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda weights, name: weights.pop(name),
        lambda weights, name: weights.update({name.replace(".0.", ".7."): weights[name].clone()}),
        lambda weights, name: weights.update({name: torch.zeros(3, 3)}),
    ],
    ids=["missing", "unexpected", "other shape"],
)
def test_load_rejects_adapter_with_mismatched_weights(edit, tmp_path):
    trained = save_adapter(tmp_path)
    edit_weights(tmp_path / "adapter_model.safetensors", edit)
    with pytest.raises(ModelError, match=re.escape(str(tmp_path))):
        load(get_tiny_model_path("llava"), peft=tmp_path)
    with pytest.raises(ModelError, match=re.escape(str(tmp_path))):
        load_adapter(trained.model, tmp_path, "reference")


def test_load_rejects_adapter_of_other_family(tmp_path):
    save_adapter(tmp_path)
    with pytest.raises(ModelError, match="adapter"):
        load(get_tiny_model_path("smolvlm"), peft=tmp_path)


def test_load_adapter_freezes_only_new_adapter(tmp_path):
    save_adapter(tmp_path)
    model = load(None, peft=tmp_path, trainable=True).model.train()
    load_adapter(model, tmp_path, "reference")
    lora = {n: w.requires_grad for n, w in model.named_parameters() if "lora_" in n}
    assert lora == {name: ".default." in name for name in lora}
    assert model.training


def test_load_rejects_checkpoint_with_missing_weight(tmp_path):
    directory = shutil.copytree(get_tiny_model_path("llava"), tmp_path / "model")
    edit_weights(directory / "model.safetensors", lambda weights, name: weights.pop(name))
    with pytest.raises(ModelError, match="lacks 1 of the model's weights"):
        load(directory)


@pytest.mark.parametrize(
    ("family", "option", "default"),
    [("smolvlm", {"do_image_splitting": False}, True), ("qwen2_vl", {"max_pixels": 3136}, 12544)],
)
def test_load_applies_processor_options_saved_with_adapter(family, option, default, tmp_path):
    def count_prompt_tokens(vlm):
        return len(vlm.prompter.encode([ask(create_image(0, (200, 200)), "what?")])[0].ids)

    trained, default_length = (
        count_prompt_tokens(save_adapter(tmp_path, family, **option)),
        count_prompt_tokens(load(get_tiny_model_path(family))),
    )
    assert trained < default_length
    assert count_prompt_tokens(load(get_tiny_model_path(family), peft=tmp_path)) == trained
    overridden = load(None, peft=tmp_path, processor_options=dict.fromkeys(option, default))
    assert count_prompt_tokens(overridden) == default_length


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"processor_options": {"do_image_spliting": False}}, "no option do_image_spliting"),
        ({"processor_options": {"do_image_splitting": "no"}}, "do_image_splitting"),
        ({"dtype": "int3"}, "dtype must be .* got int3"),
        ({"device": "gpu"}, "gpu is not a torch device"),
        ({"peft": "/no/such/adapter"}, "/no/such/adapter"),
    ],
)
def test_load_error_names_invalid_option(options, message):
    with pytest.raises(ModelError, match=message):
        load(get_tiny_model_path("smolvlm"), **options)


def test_load_error_names_invalid_directory(tmp_path):
    for directory in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ModelError, match=re.escape(str(directory))):
            load(directory)
    save_adapter(tmp_path)
    with pytest.raises(ModelError, match="Pass it as peft="):
        load(tmp_path)


def test_load_rejects_model_without_chat_template(tmp_path):
    directory = shutil.copytree(get_tiny_model_path("llava"), tmp_path / "model")
    (directory / "chat_template.jinja").unlink()
    with pytest.raises(ModelError, match="no chat template"):
        load(directory)


@pytest.mark.parametrize("family", FAMILIES)
def test_load_in_4bit_quantizes_only_language_model(family):
    vlm = load(get_tiny_model_path(family), load_in_4bit=True)
    quantized = [
        n for n, module in vlm.base_model.named_modules() if type(module).__name__ == "Linear4bit"
    ]
    assert len(quantized) == 2 * 7
    assert all(re.fullmatch(vlm.get_lora_target_pattern(), name) for name in quantized)

    compute_logprobs(add_lora(vlm)).sum().backward()
    assert all(w.grad.isfinite().all() for w in vlm.model.parameters() if w.requires_grad)
    assert generate(vlm, vlm.prompter.encode(create_conversations()[:2]), Decoding(2))[0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_in_their_stored_dtype_are_memory_mapped():
    """Rank 0 relies on this to distribute FSDP shards without a copy of the model."""
    vlm = load(get_tiny_model_path("qwen2_vl"), device="cpu")
    mapped_ranges = [
        range(*(int(address, 16) for address in line.split()[0].split("-")))
        for line in Path("/proc/self/maps").read_text().splitlines()
        if line.endswith(".safetensors")
    ]
    for weight in vlm.model.parameters():
        assert any(weight.data_ptr() in addresses for addresses in mapped_ranges)
