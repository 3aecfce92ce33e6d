import pytest
from hypothesis import given
from hypothesis import strategies as st

from judges.charts.text.numbers import find_scale, parse_number, replace_digits


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("45%", 45),
        ("$1,200", 1200),
        ("1.2M", 1_200_000),
        ("3.5£", 3.5),
        ("US$ 4 billion", 4e9),
        ("-$3.5", -3.5),
        ("\u22127.05%", -7.05),
        ("(120)", -120),
        ("3.25-", -3.25),
        ("1 200 000", 1_200_000),
        ("1,00,000", 100_000),
        ("2019*", 2019),
        (".5", 0.5),
        ("1.5e3", 1500),
        ("12 kg", 12),
    ],
)
def test_parse_number_accepts_common_formats(text, value):
    assert parse_number(text).value == value


@pytest.mark.parametrize("text", ["", "-", "nan", "N/A", "inf", "<1", "10-20", "1.2.3", "4,5"])
def test_parse_number_returns_none_unless_text_is_one_number(text):
    assert parse_number(text) is None


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "{}%", "{:,} euros"]))
def test_parse_number_round_trips_formatted_integers(value, template):
    assert parse_number(template.format(value)).value == value


@pytest.mark.parametrize(
    ("header", "scale"),
    [("Sales in million euros", 1e6), ("Members (in 1,000s)", 1e3), ("Deaths per million", None)],
)
def test_find_scale_reads_header(header, scale):
    assert find_scale(header) == scale


def test_replace_digits_keeps_units():
    assert replace_digits("$60M", 48.2) == "$48.2M"
    assert replace_digits("-5%", 1200) == "1,200%"
