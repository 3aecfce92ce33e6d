"""The self-check baseline: ask the model whether a question's premise holds, before it answers."""

from collections.abc import Sequence

import torch
from torch.nn.attention import sdpa_kernel

from adapters.errors import ModelError
from adapters.eval_mode import use_eval_mode
from adapters.generation import ATTENTION_KERNELS
from adapters.inference_options import QUESTION_PLACEHOLDER
from adapters.inputs import Prompt
from adapters.likelihood import response_logprobs
from adapters.model import VisionLanguageModel
from adapters.prompts import Conversation

REJECTION = "The image does not contain what the question asks about."
"""The response to a question whose premise the model finds too unlikely."""

_ANSWERS = ("Yes", "yes", "No", "no")


def create_check_conversation(conversation: Conversation, template: str) -> Conversation:
    """Return `conversation` with the text of its last message inserted into `template`."""
    *earlier_messages, message = conversation
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    question = "\n".join(part["text"] for part in parts if part["type"] == "text")
    check = {"type": "text", "text": template.replace(QUESTION_PLACEHOLDER, question)}
    other_parts = [part for part in parts if part["type"] != "text"]
    return [*earlier_messages, {**message, "content": [*other_parts, check]}]


@torch.no_grad()
def compute_premise_probabilities(
    vlm: VisionLanguageModel, prompts: Sequence[Prompt]
) -> list[float | None]:
    """Return P(yes) / (P(yes) + P(no)) for the start of each response, or None without an image."""
    # Without the end token, because any text may follow the word.
    answers = [vlm.prompter.response_ids(answer)[:-1] for answer in _ANSWERS]
    repeated_prompts = [prompt for prompt in prompts for _ in answers]
    with use_eval_mode(vlm.model), sdpa_kernel(ATTENTION_KERNELS):
        logp_NT, _ = response_logprobs(vlm, repeated_prompts, answers * len(prompts))
    logp_P2 = logp_NT.cpu().double().sum(1).view(len(prompts), 2, -1).logsumexp(2)
    probabilities_P = logp_P2.softmax(1)[:, 0]
    if probabilities_P.isnan().any():
        raise ModelError("self_check: the model's logits are NaN or infinite. Try another dtype.")
    return [
        probability if prompt.image_key else None
        for prompt, probability in zip(prompts, probabilities_P.tolist(), strict=True)
    ]
