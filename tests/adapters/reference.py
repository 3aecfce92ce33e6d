"""Reference results from transformers, one conversation at a time."""

import torch
from peft import LoraConfig, get_peft_model

from adapters.prompts import ask
from tests.support.tiny_models import create_image


def create_conversations():
    """Return pairs, a repeated prompt, several image shapes and counts, and several turns."""
    wide, tall, square = create_image(1), create_image(2, (30, 70)), create_image(3, (90, 90))
    two = [
        {"type": "image", "image": tall},
        {"type": "text", "text": "and"},
        {"type": "image", "image": square},
        {"type": "text", "text": "what is red?"},
    ]
    reply = {"role": "assistant", "content": [{"type": "text", "text": "a dog"}]}
    return [
        ask(wide, "what color is the dog?"),
        ask(wide.copy(), "what color is the ball on the table in the image?"),
        ask(tall, "is there a cat?"),
        ask(None, "what is two and two?"),
        ask(square, "yes?"),
        [{"role": "user", "content": two}],
        ask(tall, "is there a cat?"),
        [*ask(wide, "what is it?"), reply, *ask(None, "what color?")],
    ]


def encode_reference_inputs(vlm, conversation):
    if not hasattr(vlm.processor, "qformer_tokenizer"):
        inputs = vlm.processor.apply_chat_template(
            conversation,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
    else:
        parts = [part for message in conversation for part in message["content"]]
        images = [part["image"] for part in parts if part["type"] == "image"]
        inputs = vlm.processor(
            text=["\n".join(part["text"] for part in parts if part["type"] == "text")],
            images=images[0] if images else create_image(0).point(lambda _: 255),
            return_tensors="pt",
        )
    return dict(inputs.to(vlm.device, dtype=vlm.base_model.dtype))


def generate_reference(vlm, conversation, max_new_tokens, **settings):
    inputs = encode_reference_inputs(vlm, conversation)
    output = vlm.base_model.generate(
        **inputs,
        max_new_tokens=max_new_tokens,
        do_sample=False,
        eos_token_id=sorted(vlm.prompter.stop_ids),
        suppress_tokens=vlm.placeholder_ids,
        **settings,
    )
    start = 1 if vlm.text_config.is_encoder_decoder else inputs["input_ids"].shape[1]
    return output[0, start:].tolist()


def compute_reference_logits(vlm, inputs, response):
    """Return the logits that predict each token of `response`."""
    inputs = dict(inputs)
    tokens = torch.tensor([response], device=vlm.device)
    if vlm.text_config.is_encoder_decoder:
        logits = vlm.model(**inputs, labels=tokens).logits[0]
    else:
        tails = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        tails |= dict.fromkeys(["mm_token_type_ids", "token_type_ids"], torch.zeros_like(tokens))
        for name in tails.keys() & inputs.keys():
            inputs[name] = torch.cat([inputs[name], tails[name]], 1)
        logits = vlm.model(**inputs).logits[0, -len(response) - 1 : -1]
    return logits.float()


def compute_reference_logprobs(vlm, conversation, response):
    logits = compute_reference_logits(vlm, encode_reference_inputs(vlm, conversation), response)
    return logits.log_softmax(-1)[range(len(response)), response]


def add_lora(vlm):
    """Add a randomly initialized adapter, which changes the output."""
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules=vlm.get_lora_target_pattern(), init_lora_weights=False)
    vlm.model = get_peft_model(vlm.base_model, config)
    return vlm
