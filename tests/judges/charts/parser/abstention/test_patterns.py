import pytest

from judges.charts.parser.abstention.patterns import matches_pattern


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("b c", True),
        ("b d", False),
        ("x|b c", True),
        ("a x? b", True),
        ("a ... d", True),
        ("d ... a", False),
        ("a !d* d", True),
        ("a !c* d", False),
        ("d !a", False),
    ],
)
def test_matches_pattern_supports_each_operator(pattern, expected):
    assert matches_pattern(pattern, [{"a"}, {"b"}, {"c"}, {"d"}]) == expected
