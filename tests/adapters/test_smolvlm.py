"""A real checkpoint, with its real tokenizer and chat template."""

from PIL import Image
from skimage import data

from adapters.generation import Decoding, generate
from adapters.loading import load
from adapters.prompts import ask
from tests.adapters.reference import encode_reference_inputs, generate_reference


def test_smolvlm_matches_transformers_and_response_ids_round_trip(hub_model):
    name = hub_model("HuggingFaceTB/SmolVLM-256M-Instruct")
    vlm = load(name, dtype="float32", processor_options={"do_image_splitting": False})
    cat = Image.fromarray(data.chelsea())
    conversations = [ask(cat, "Is this a dog?"), ask(cat, "What animal is this?")]
    prompts = vlm.prompter.encode(conversations)
    assert (
        list(prompts[1].ids)
        == encode_reference_inputs(vlm, conversations[1])["input_ids"][0].tolist()
    )

    response = generate(vlm, prompts, Decoding(16))[1]
    assert response == generate_reference(vlm, conversations[1], 16)
    assert "cat" in vlm.prompter.decode(response).lower()
    assert vlm.prompter.response_ids(vlm.prompter.decode(response)) == response
