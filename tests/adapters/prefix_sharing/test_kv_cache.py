"""Check without a GPU that a decoding step can be replayed as a CUDA graph."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from adapters.loading import load
from adapters.prefix_sharing.kv_cache import IncrementalDecoder
from tests.adapters.reference import add_lora, create_conversations
from tests.support.tiny_models import FAMILIES, get_tiny_model_path

SYNCHRONIZING_OPERATIONS = {"_local_scalar_dense", "is_nonzero", "nonzero", "equal", "lift_fresh"}


class SimulatedGraph(TorchDispatchMode):
    """Replays the same operations on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.calls:
            if not operation.is_view:
                recomputed = operation(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(recomputed), strict=True):
                    old.copy_(new)


class ReplayingDecoder(IncrementalDecoder):
    capture_count = 0

    def _capture_graph(self, row_count, column_count):
        with SimulatedGraph() as graph:
            logits = self._run_step(row_count, column_count)
        operations = {call[0].overloadpacket.__name__ for call in graph.calls}
        assert not operations & SYNCHRONIZING_OPERATIONS
        self.capture_count += 1
        return graph, logits


@pytest.mark.parametrize("family", [*FAMILIES, "bakllava", "qwen2_5_vl", "qwen3_vl", "gemma3"])
@torch.no_grad()
def test_replayed_step_matches_eager_as_rows_join_leave_and_grow(family):
    vlm = add_lora(load(get_tiny_model_path(family), device="cpu"))
    prompts = vlm.prompter.encode(create_conversations()[:4])
    longest = max(len(prompt.ids) for prompt in prompts)
    eager, replaying = IncrementalDecoder(vlm, vlm.model), ReplayingDecoder(vlm, vlm.model)
    replaying.uses_graphs = True
    for step in range(12):
        for decoder in (eager, replaying):
            if step == 0:
                decoder.resize(3, longest + 8)
                decoder.add_sequences(prompts[:3], [()] * 3)
            if step == 3:
                decoder.select_rows([False, True, True])
            if step == 5:
                decoder.add_sequences(prompts[3:], [(60, 61)])
            if step == 8:
                decoder.resize(4, longest + 40)
            decoder.append_tokens(torch.full([len(decoder.lengths)], 50 + step))
        torch.testing.assert_close(replaying.logits_NV, eager.logits_NV, atol=1e-4, rtol=1e-4)
    assert 2 <= replaying.capture_count <= 3
