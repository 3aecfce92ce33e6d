import pytest

from faithful_core.hashing import hash_json, hash_json_array


@pytest.mark.parametrize("items", [[], [None], [["é", 1.5], {"b": 1, "a": ["\ud800"]}, "x"]])
def test_hash_json_array_equals_hash_of_list(items):
    assert hash_json_array(iter(items)) == hash_json(items)
