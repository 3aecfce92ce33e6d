"""The self-check's probability equals that of plain forward passes, and gates the answer."""

import pytest
import torch

from adapters.batching import generate_responses
from adapters.inference_options import InferenceOptions
from adapters.loading import load
from adapters.prompts import ask
from adapters.self_check import REJECTION, create_check_conversation
from tests.adapters.reference import compute_reference_logprobs, generate_reference
from tests.support.tiny_models import create_image, get_tiny_model_path


@torch.no_grad()
def compute_reference_probability(vlm, conversation):
    def compute_mass(*words):
        responses = [vlm.prompter.response_ids(word)[:-1] for word in words]
        logprobs = [compute_reference_logprobs(vlm, conversation, ids) for ids in responses]
        return sum(float(values.double().sum().exp()) for values in logprobs)

    yes = compute_mass("Yes", "yes")
    return yes / (yes + compute_mass("No", "no"))


@pytest.mark.parametrize("family", ["qwen2_vl", "instructblip_t5"])
def test_self_check_rejects_below_threshold_and_otherwise_answers(family):
    vlm = load(get_tiny_model_path(family), device="cpu")
    questions = [(create_image(index // 2), f"is {index} {{red}}?") for index in range(6)]
    probabilities = [
        compute_reference_probability(vlm, ask(image, f"{question} true?"))
        for image, question in questions
    ]
    threshold = sum(sorted(probabilities)[2:4]) / 2
    options = InferenceOptions(
        self_check=True, self_check_threshold=threshold, self_check_prompt="{question} true?"
    )
    loaders = [lambda pair=pair: ask(*pair) for pair in questions]

    responses = dict(generate_responses(vlm, loaders, {"max_new_tokens": 4}, options=options))

    assert sum(response.text == REJECTION for response in responses.values()) == 3
    for index, probability in enumerate(probabilities):
        answer = vlm.prompter.decode(generate_reference(vlm, loaders[index](), 4))
        assert responses[index].premise_probability == pytest.approx(probability, rel=0.01)
        assert responses[index].text == (REJECTION if probability < threshold else answer)


def test_self_check_answers_question_without_image():
    vlm = load(get_tiny_model_path("qwen2_vl"), device="cpu")
    options = InferenceOptions(self_check=True, self_check_threshold=1)
    loaders = [lambda: ask(None, "two?"), lambda: ask(create_image(0), "two?")]
    responses = dict(generate_responses(vlm, loaders, {"max_new_tokens": 2}, options=options))
    assert (responses[0].premise_probability, responses[0].token_count) == (None, 2)
    assert responses[1].text == REJECTION


def test_check_conversation_wraps_only_last_message():
    earlier = [*ask(create_image(0), "what?"), {"role": "assistant", "content": "a dog"}]
    conversation = [*earlier, {"role": "user", "content": "color?"}]
    assert create_check_conversation(conversation, "<{question}>") == earlier + ask(
        None, "<color?>"
    )
