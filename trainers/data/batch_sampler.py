"""Choose the examples of each step. The choice does not depend on the number of ranks."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class BatchEntry(NamedTuple):
    """An example and its position in the global batch.

    A padding entry has weight 0. It lets a rank without examples join the collective operations.
    """

    example_index: int
    position: int
    is_padding: bool = False


def group_indices_by_image(
    images: Sequence[Hashable], max_group_size: int, block_size: int = 1
) -> list[list[int]]:
    """Partition the indices of `images` into groups that each have one image.

    Each block of `block_size` consecutive indices stays in one group, under its first image.
    """
    indices_by_image = defaultdict(list)
    for index in range(len(images)):
        indices_by_image[images[index - index % block_size]].append(index)
    max_group_size = max(1, max_group_size // block_size) * block_size
    return [
        indices[start : start + max_group_size]
        for indices in indices_by_image.values()
        for start in range(0, len(indices), max_group_size)
    ]


@dataclass
class GroupedBatchSampler:
    """Yields one rank's batches, and keeps the examples of a group consecutive.

    Attributes:
        groups: Example indices. The groups are shuffled, but not their content.
        seed: The seed of the shuffle, or None for no shuffle.
        batch_size: The number of entries in a batch on one rank.
        batches_per_step: The number of gradient accumulation steps.
        example_repeats: The number of consecutive entries of each example.
        step_repeats: The number of times that each step's batches are yielded.
    """

    groups: Sequence[Sequence[int]]
    seed: int | None
    batch_size: int
    batches_per_step: int = 1
    rank: int = 0
    world_size: int = 1
    example_repeats: int = 1
    step_repeats: int = 1
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        """Select the shuffle of `epoch` for the next iteration."""
        self.epoch = epoch

    def __len__(self) -> int:
        entry_count = sum(map(len, self.groups)) * self.example_repeats
        step_count = math.ceil(entry_count / self._global_batch_size) * self.step_repeats
        return step_count * self.batches_per_step

    def __iter__(self) -> Iterator[list[BatchEntry]]:
        groups = list(self.groups)
        if self.seed is not None:
            random.Random(f"{self.seed}/{self.epoch}").shuffle(groups)
        indices = [
            index for group in groups for index in group for _ in range(self.example_repeats)
        ]
        batch_starts = range(
            self.rank * self.batch_size, self._global_batch_size, self.batch_size * self.world_size
        )
        for step_start in range(0, len(indices), self._global_batch_size):
            step_indices = indices[step_start : step_start + self._global_batch_size]
            entries = [BatchEntry(index, position) for position, index in enumerate(step_indices)]
            padding = [BatchEntry(step_indices[0], 0, is_padding=True)]
            batches = [
                entries[start : start + self.batch_size] or padding for start in batch_starts
            ]
            yield from batches * self.step_repeats

    @property
    def _global_batch_size(self) -> int:
        return self.batch_size * self.world_size * self.batches_per_step
