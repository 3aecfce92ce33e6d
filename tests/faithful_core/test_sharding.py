import math
from collections import Counter
from random import Random

import pytest

from faithful_core.sharding import select_shard


def test_select_shard_keeps_pairs_on_one_rank():
    assert [select_shard("aabbccdd", rank, 2) for rank in (0, 1)] == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_select_shard_splits_a_group_that_would_leave_ranks_idle():
    assert [select_shard("aaaa", rank, 2) for rank in (0, 1)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("seed", range(30))
def test_select_shard_partitions_rows_evenly(seed):
    rng = Random(seed)
    keys = rng.choices(range(rng.randint(1, 20)), k=rng.randint(1, 60))
    world_size = rng.randint(1, 8)
    shards = [select_shard(keys, rank, world_size) for rank in range(world_size)]
    assert sorted(index for shard in shards for index in shard) == list(range(len(keys)))
    group_sizes = Counter(keys)
    assert max(map(len, shards)) - min(map(len, shards)) <= max(group_sizes.values())
    rank_counts = Counter(key for shard in shards for key in {keys[index] for index in shard})
    share = math.ceil(len(keys) / world_size)
    assert all(rank_counts[key] == 1 for key, size in group_sizes.items() if size <= share)


def test_select_shard_accepts_no_rows():
    assert select_shard([], 1, 2) == []
