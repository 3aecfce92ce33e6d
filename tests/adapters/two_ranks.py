"""Run by test_likelihood.py: two ranks with unequal work, under DDP and under FSDP."""

import sys
import tempfile

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

from adapters.generation import Decoding, generate
from adapters.likelihood import response_logprobs
from adapters.loading import load
from tests.adapters.reference import add_lora, create_conversations


def wrap_with_ddp(vlm):
    return torch.nn.parallel.DistributedDataParallel(vlm.model)


def wrap_with_fsdp(vlm):
    for module in reversed(list(vlm.model.modules())):
        if type(module).__name__ in vlm.base_model._no_split_modules:
            fully_shard(module)
    return fully_shard(vlm.model)


def compute_gradients(vlm, conversations, model=None):
    prompts = vlm.prompter.encode(conversations)
    responses = [vlm.prompter.response_ids("a red dog")] * len(conversations)
    response_logprobs(vlm, prompts, responses, model=model)[0].sum().backward()
    actual = [weight.grad for weight in vlm.model.parameters() if weight.requires_grad]
    return [one.full_tensor() if isinstance(one, DTensor) else one for one in actual]


def assert_matches_one_process(directory, wrap, conversations, rank):
    rank_conversations = [conversations[:2], conversations[2:]][rank]
    decoding = Decoding(2 + 3 * rank)
    unwrapped = add_lora(load(directory))
    expected_ids = generate(unwrapped, unwrapped.prompter.encode(rank_conversations), decoding)
    expected_gradients = [gradient / 2 for gradient in compute_gradients(unwrapped, conversations)]

    vlm, requires_grad = add_lora(load(directory)), []
    vlm.model.activation_checkpointing_enable()
    vlm.model.train()
    next(vlm.base_model.base_model.children()).register_forward_hook(
        lambda _, __, output: requires_grad.append(output[0].requires_grad)
    )
    model = wrap(vlm)
    assert vlm.is_sharded == (wrap is wrap_with_fsdp)
    prompts = vlm.prompter.encode(rank_conversations)
    assert generate(vlm, prompts, decoding, model=model) == expected_ids
    gradients = compute_gradients(vlm, rank_conversations, model)
    largest = max(gradient.abs().max().item() for gradient in expected_gradients)
    tolerance = max(1e-3, 2e-5 * largest)  # the tiny T5 has very large gradients
    torch.testing.assert_close(gradients, expected_gradients, atol=tolerance, rtol=1e-3)
    assert set(requires_grad) == {False}
    print("equal", flush=True)


def compare_with_one_process(rank, store, directories):
    distributed.init_process_group("gloo", f"file://{store}/ranks", rank=rank, world_size=2)
    *pair, with_image, text_only = create_conversations()[:4]
    for directory in directories:
        assert_matches_one_process(directory, wrap_with_ddp, [*pair, with_image], rank)
        assert_matches_one_process(directory, wrap_with_fsdp, [*pair, with_image], rank)
        assert_matches_one_process(directory, wrap_with_fsdp, [*pair, text_only], rank)
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as store:  # forked, so that the ranks import nothing again
        torch.multiprocessing.start_processes(
            compare_with_one_process, (store, sys.argv[1:]), 2, start_method="fork"
        )
