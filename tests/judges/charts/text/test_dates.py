from datetime import date

import pytest

from judges.charts.text.dates import expand_short_years, parse_date_range


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("2020-04-20", "2020-04-20", "2020-04-20"),
        ("April 20th, 2020", "2020-04-20", "2020-04-20"),
        ("20 Apr 2020", "2020-04-20", "2020-04-20"),
        ("February 2020", "2020-02-01", "2020-02-29"),
        ("mid-April 2020", "2020-04-10", "2020-04-21"),
    ],
)
def test_parse_date_range_returns_first_and_last_day(text, first, last):
    assert [str(date.fromordinal(day)) for day in parse_date_range(text)] == [first, last]


@pytest.mark.parametrize("text", ["April 20", "February 30, 2020", "Marching 2020"])
def test_parse_date_range_rejects_incomplete_or_invalid_date(text):
    assert parse_date_range(text) is None


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Jan-20", "Feb-20"], ("Jan 2020", "Feb 2020")),
        (["Dec 19", "Jan 20"], ("Dec 2019", "Jan 2020")),
        (["99/00", "00/01"], ("1999/00", "2000/01")),
        (["Jan 10", "Jan 11"], ("Jan 10", "Jan 11")),
        (["Jan 24", "Jan 31", "Feb 07"], ("Jan 24", "Jan 31", "Feb 07")),
    ],
)
def test_expand_short_years_tells_years_from_days(labels, expected):
    assert expand_short_years(labels) == expected
