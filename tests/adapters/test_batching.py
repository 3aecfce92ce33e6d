import gc
import weakref

import pytest
import torch

from adapters.batching import generate_in_batches
from adapters.errors import ModelError
from adapters.generation import Decoding
from adapters.loading import load
from adapters.prompts import ask
from tests.adapters.reference import create_conversations, generate_reference
from tests.support.tiny_models import CURRENT_FAMILIES, FAMILIES, create_image, get_tiny_model_path


def load_frozen(family):
    vlm = load(get_tiny_model_path(family), device="cpu")
    vlm.freeze_vision()
    return vlm


def generate_ids(vlm, conversations, batch_size=None):
    loaders = [lambda conversation=conversation: conversation for conversation in conversations]
    responses = generate_in_batches(vlm, loaders, Decoding(5), batch_size)
    return [response.ids for response in sorted(responses, key=lambda response: response.index)]


@pytest.mark.parametrize("family", [*FAMILIES, *CURRENT_FAMILIES, "unregistered"])
def test_responses_match_transformers_at_every_batch_size(family):
    vlm = load_frozen(family)
    expected = [generate_reference(vlm, one, 5) for one in create_conversations()]
    for batch_size in (1, 3, None):
        assert generate_ids(vlm, create_conversations(), batch_size) == expected


def test_image_of_distant_questions_is_encoded_once():
    vlm, images = load_frozen("llava"), []
    vision_tower = vlm.base_model.model.vision_tower
    vision_tower.register_forward_pre_hook(lambda _, args: images.extend(args[0]))
    generate_ids(vlm, [ask(create_image(n % 5), f"what is {n}?") for n in range(20)], 1)
    assert len(images) == 5


def test_images_are_loaded_lazily_and_released():
    images = []

    def load_conversation():
        image = create_image(len(images))
        images.append(weakref.ref(image))
        return ask(image, "what?")

    stream = generate_in_batches(load_frozen("llava"), [load_conversation] * 1000, Decoding(1), 2)
    prompt = next(stream).prompt
    stream.close()
    del stream
    gc.collect()
    assert 2 <= len(images) < 40
    assert not any(image() for image in images)
    assert "pixel_values" not in prompt.image_inputs


def load_with_row_limit(family, max_rows):
    vlm = load_frozen(family)

    def simulate_allocation(_, args):
        if len(args[0]) > max_rows:
            raise torch.OutOfMemoryError

    vlm.base_model.get_input_embeddings().register_forward_pre_hook(simulate_allocation)
    return vlm


@pytest.mark.parametrize("family", ["llava", "unregistered"])
def test_out_of_memory_reduces_batch_size(family):
    expected = generate_ids(load_frozen(family), create_conversations())
    assert generate_ids(load_with_row_limit(family, 2), create_conversations()) == expected


@pytest.mark.parametrize("family", ["llava", "unregistered"])
def test_out_of_memory_on_one_prompt_suggests_fix(family):
    with pytest.raises(ModelError, match=r"do not fit.*max_pixels"):
        generate_ids(load_with_row_limit(family, 0), create_conversations())
