"""Make lmms-eval give the rows of one image to one rank. Its own assignment is round-robin."""

from collections.abc import Iterable, Iterator
from functools import cache, wraps
from itertools import chain, islice
from typing import Any

from faithful_core.sharding import select_shard

SHARD_KEY_FIELD = "faithful_image_index"
"""The doc field that groups rows. The docs of other tasks lack it, and stay round-robin."""


@cache
def patch_doc_sharding() -> None:
    """Wrap `create_iterator`, which selects a rank's docs for requests and again for scoring."""
    from lmms_eval import evaluator, utils

    create_iterator = utils.create_iterator

    @wraps(create_iterator)
    def iterate_shard(
        raw_iterator: Iterable[Any], rank: int, world_size: int, **selection: Any
    ) -> Iterator[Any]:
        items = iter(raw_iterator)
        first_items = list(islice(items, 1))
        items = chain(first_items, items)
        match first_items:
            case [(int(), dict() as doc)] if SHARD_KEY_FIELD in doc:
                selected = list(create_iterator(items, 0, 1, **selection))
                keys = [doc[SHARD_KEY_FIELD] for _, doc in selected]
                yield from (selected[index] for index in select_shard(keys, rank, world_size))
            case _:
                yield from create_iterator(items, rank, world_size, **selection)

    utils.create_iterator = evaluator.create_iterator = iterate_shard
