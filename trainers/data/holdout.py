"""Select validation rows by image, so that no image is both trained and validated on."""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faithful_core.hashing import hash_file
from trainers.data.examples import Example


def group_by_shared_image(examples: Sequence[Example]) -> list[list[int]]:
    """Partition the indices of `examples`, so that examples that share an image are in one group.

    Two images are the same if their files have the same content, or their rows the same `image_id`.
    """
    paths = {path for example in examples for path in example.images}
    with ThreadPoolExecutor() as executor:
        hash_by_path = dict(zip(paths, executor.map(_try_hash_file, paths), strict=True))
    parents: dict[Hashable, Hashable] = {}

    def find_root(node: Hashable) -> Hashable:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parent
        return node

    for index, example in enumerate(examples):
        keys: list[Hashable] = [hash_by_path[path] for path in example.images]
        if image_id := example.row.get_optional_text("image_id"):
            keys.append(("image_id", image_id))
        for key in keys:
            parents[find_root(index)] = find_root(key)
    groups = defaultdict(list)
    for index in range(len(examples)):
        groups[find_root(index)].append(index)
    return list(groups.values())


def sample_groups(groups: Sequence[Sequence[int]], min_row_count: int, seed: int) -> list[int]:
    """Return the sorted indices of random complete groups, with at least `min_row_count` rows."""
    indices: list[int] = []
    for group in random.Random(seed).sample(groups, len(groups)):
        if len(indices) >= min_row_count:
            break
        indices += group
    return sorted(indices)


def _try_hash_file(path: str) -> str:
    """Return the hash of a file, or its path if it is missing, which a later check reports."""
    return hash_file(Path(path)) if Path(path).is_file() else path
