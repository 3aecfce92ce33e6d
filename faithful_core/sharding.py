"""Divide rows among ranks so that the rows of one image, which share a prefix, stay together."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import batched


def select_shard(group_keys: Sequence[Hashable], rank: int, world_size: int) -> list[int]:
    """Return the ascending indices of `group_keys` that belong to `rank`.

    Each group of equal keys goes to the rank with the fewest rows so far. A group is split only if
    it is larger than one rank's share.
    """
    indices_by_key = defaultdict(list)
    for index, key in enumerate(group_keys):
        indices_by_key[key].append(index)
    max_group_size = math.ceil(len(group_keys) / world_size)
    shards: list[list[int]] = [[] for _ in range(world_size)]
    for indices in indices_by_key.values():
        for group in batched(indices, max_group_size):
            min(shards, key=len).extend(group)
    return sorted(shards[rank])
