"""Sample responses to one step's prompts on every rank, and score them."""

import random
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

from accelerate.utils import gather_object
from torch import Tensor

from adapters.generation import Decoding, generate
from adapters.model import VisionLanguageModel
from faithful_core.distributed import gather_and_run_on_main_process
from trainers.data.batch_sampler import BatchEntry
from trainers.data.collation import Batch
from trainers.policy import ReferencePolicy, compute_inference_logprobs
from trainers.rl.advantages import compute_token_kl
from trainers.rl.rewards import Completion, RewardOutput


@dataclass(frozen=True)
class SampledBatch:
    """One of this rank's batches, with a sampled response to each prompt.

    Attributes:
        logp_NT: The log-probabilities under the policy that sampled `responses`. None if they are
            needed only by the first optimizer step, which computes them itself.
        reference_NT: The log-probabilities under the reference policy, if there is one.
    """

    batch: Batch
    responses: Sequence[Sequence[int]]
    logp_NT: Tensor | None
    reference_NT: Tensor | None

    def compute_kl(self) -> list[list[float]]:
        """Return the per-token KL of each response. Without a reference policy, it is 0."""
        if self.logp_NT is None or self.reference_NT is None:
            return [[0.0] * len(ids) for ids in self.responses]
        kl_rows = compute_token_kl(self.logp_NT, self.reference_NT).tolist()
        return [row[: len(ids)] for row, ids in zip(kl_rows, self.responses, strict=True)]


@dataclass(frozen=True)
class Rollout:
    """The responses of all ranks in step order, with their per-token KL and their rewards."""

    completions: Sequence[Completion]
    kl: Sequence[Sequence[float]]
    rewards: RewardOutput

    def select_samples(self) -> "Rollout":
        """Return the rollout without reference answers, which say nothing about the policy."""
        is_sampled = [not completion.is_reference for completion in self.completions]

        def select_values[Value](values: Sequence[Value]) -> list[Value]:
            return list(compress(values, is_sampled))

        by_name = self.rewards.rewards_by_name
        rewards = RewardOutput(
            select_values(self.rewards.results),
            {name: select_values(values) for name, values in by_name.items()},
            self.rewards.metrics,
        )
        return Rollout(select_values(self.completions), select_values(self.kl), rewards)


def generate_completions(
    vlm: VisionLanguageModel,
    batches: Sequence[Batch],
    decoding: Decoding,
    wrapped_model: Any,
    seed: str = "",
    get_reference: Callable[[BatchEntry], str | None] = lambda _: None,
) -> tuple[list[list[int]], list[Completion]]:
    """Return this rank's responses to `batches`, and all ranks' completions in step order.

    Each response is seeded by `seed` and its position in the step, whichever rank samples it. A
    text from `get_reference` replaces its entry's sample.
    """
    entries = [entry for batch in batches for entry in batch.entries]
    prompts = [prompt for batch in batches for prompt in batch.prompts]
    seeds = [random.Random(f"{seed}/{entry.position}").getrandbits(63) for entry in entries]
    responses = generate(vlm, prompts, decoding, model=wrapped_model, seeds=seeds)
    completions = []
    for index, entry in enumerate(entries):
        if reference := get_reference(entry):
            responses[index] = vlm.prompter.response_ids(reference)
        text = vlm.prompter.decode(responses[index])
        completions.append(Completion(entry.example_index, text, responses[index], bool(reference)))
    return responses, _gather_in_step_order(entries, completions)


@dataclass
class RolloutCollector:
    """Samples and scores responses.

    Attributes:
        compute_rewards: None on every rank but 0, so that one judge with one concurrency limit
            serves all ranks.
        is_reused: Whether a rollout serves several optimizer steps.
        get_reference: Returns the text that an entry has in place of a sample, or None.
    """

    vlm: VisionLanguageModel
    reference: ReferencePolicy | None
    compute_rewards: Callable[[Sequence[Completion]], RewardOutput] | None
    decoding: Decoding
    is_reused: bool
    get_reference: Callable[[BatchEntry], str | None]

    def collect_rollout(
        self, batches: Sequence[Batch], seed: str, wrapped_model: Any
    ) -> tuple[list[SampledBatch], Rollout]:
        """Return this rank's sampled batches, and the rollout of all ranks."""
        responses, completions = generate_completions(
            self.vlm, batches, self.decoding, wrapped_model, seed, self.get_reference
        )
        remaining = iter(responses)
        with ThreadPoolExecutor(1) as executor:  # Score while the log-probabilities are computed.
            future: Future[RewardOutput] = Future()
            if self.compute_rewards:
                future = executor.submit(self.compute_rewards, completions)
            sampled_batches = [
                self._add_logprobs(batch, [*islice(remaining, len(batch.entries))], wrapped_model)
                for batch in batches
            ]
            kl = _gather_in_step_order(
                [entry for batch in batches for entry in batch.entries],
                [row for sampled in sampled_batches for row in sampled.compute_kl()],
            )
            rewards = gather_and_run_on_main_process([], lambda _: future.result())
        return sampled_batches, Rollout(completions, kl, rewards)

    def _add_logprobs(
        self, batch: Batch, responses: Sequence[Sequence[int]], wrapped_model: Any
    ) -> SampledBatch:
        inputs = (batch.prompts, responses, wrapped_model, self.decoding.temperature)
        needs_logprobs = self.is_reused or self.reference
        return SampledBatch(
            batch,
            responses,
            compute_inference_logprobs(self.vlm, *inputs) if needs_logprobs else None,
            self.reference.compute_logprobs(*inputs) if self.reference else None,
        )


def _gather_in_step_order[Item](entries: Sequence[BatchEntry], items: Sequence[Item]) -> list[Item]:
    """Gather the item of each entry from all ranks, without those of padding entries."""
    local_items = [
        (entry.position, item)
        for entry, item in zip(entries, items, strict=True)
        if not entry.is_padding
    ]
    return [item for _, item in sorted(gather_object(local_items))]
