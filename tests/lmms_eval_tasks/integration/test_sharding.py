import pytest
from lmms_eval import evaluator, utils

from lmms_eval_tasks.integration.sharding import SHARD_KEY_FIELD, patch_doc_sharding


@pytest.mark.parametrize("module", [utils, evaluator])
@pytest.mark.parametrize(
    ("field", "expected"),
    [(SHARD_KEY_FIELD, [[2, 3, 6], [4, 5]]), ("image", [[2, 4, 6], [3, 5]])],
)
def test_only_plugin_docs_are_sharded_by_image(module, field, expected):
    patch_doc_sharding()
    docs = [{field: index // 2} for index in range(10)]
    shards = [
        module.create_iterator(enumerate(docs), rank=rank, limit=5, world_size=2, offset=2)
        for rank in (0, 1)
    ]
    assert [[index for index, _ in shard] for shard in shards] == expected
