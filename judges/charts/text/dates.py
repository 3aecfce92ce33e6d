"""Parse dates in labels and in prose, and sort date labels chronologically."""

import calendar
import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from judges.charts.text.label_matching import get_match_keys

_MONTHS = {
    get_match_keys(name)[0]: number for number, name in enumerate(calendar.month_name) if name
}
_DAYS = {get_match_keys(name)[0]: number for number, name in enumerate(calendar.day_name, 1)}
_YEAR = re.compile(r"(?<![\d,.])(1[789]\d\d|20\d\d|2100)(?![\d%])")
_PART = re.compile(r"\b[QH]([1-4])\b|\b([1-4])[QH]\b|\d{4}[-/QM ](\d\d?)\b", re.IGNORECASE)
_STEP = re.compile(r"(?:year|month|week|day|quarter|period|fy) ?(\d{1,3})\b", re.IGNORECASE)


_MONTH_NAMES = "|".join([*calendar.month_name[1:], "Sept", *calendar.month_abbr[1:]])
_FULL_YEAR = r"(?:1[789]\d\d|20\d\d)(?![\d%]|[.,]\d)"
# The fractions of a month or a year at which each part starts and ends. They overlap.
_PARTS = {
    **dict.fromkeys(["beginning", "start"], (0.0, 0.25)),
    "early": (0.0, 0.4),
    **dict.fromkeys(["mid", "middle"], (0.3, 0.7)),
    "late": (0.6, 1.0),
    "end": (0.75, 1.0),
    "first half": (0.0, 0.5),
    **dict.fromkeys(["second half", "latter half"], (0.5, 1.0)),
    "spring": (0.16, 0.47),
    "summer": (0.41, 0.72),
    **dict.fromkeys(["autumn", "fall"], (0.66, 0.97)),
}
DATE = re.compile(
    rf"""(?P<iso_year>{_FULL_YEAR})-(?P<iso_month>0[1-9]|1[0-2])(?:-(?P<iso_day>[0-3]\d))?(?!\d)
    |(?:(?P<part>(?i:{"|".join(_PARTS).replace(" ", "[ ]")}))(?:[ ]of)?[- ])?
     (?:(?:(?P<day_first>[0-3]?\d)(?:st|nd|rd|th)?[ ](?:of[ ])?)?
        (?P<month>(?i:{_MONTH_NAMES}))\b(?:\.(?=[ ]\d))?
        (?:[ ](?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b(?![.,]\d|[ ]?%))?
        (?:(?:,|[ ]of)?[ -](?P<year>{_FULL_YEAR}))?
      |(?P<lone_year>{_FULL_YEAR})(?![-/]\d\d\b))""",
    re.VERBOSE,
)
# The words with which a match of `DATE` can start, if it does not start with a digit.
DATE_FIRST_WORDS = frozenset(
    name.lower().split()[0] for name in (*_PARTS, *_MONTH_NAMES.split("|"))
)
_SHORT_YEAR = re.compile(rf"\b((?i:{_MONTH_NAMES})|Q[1-4]|H[12]|FY)([- ]?['\u2019]?)(\d\d)\b(?!,)")
_SHORT_SEASON = re.compile(r"'?(\d\d)/'?(\d\d)\**")


class DateRange(NamedTuple):
    """The first and the last day of a period, as ordinals."""

    first: int
    last: int


@lru_cache(maxsize=16_384)
def parse_date_range(text: str) -> DateRange | None:
    """Parse "2020-04-20", "April 20, 2020", "mid-April 2020" or "2020". A year is required."""
    match = DATE.fullmatch(text.strip("* "))
    if not match or not (year := int(get_date_field(match, "year") or 0)):
        return None
    first, last = date(year, 1, 1), date(year, 12, 31)
    if month_text := get_date_field(match, "month"):
        month = (
            int(month_text) if month_text.isdecimal() else _MONTHS[get_match_keys(month_text)[0]]
        )
        day_count = calendar.monthrange(year, month)[1]
        first, last = date(year, month, 1), date(year, month, day_count)
        if day := get_date_field(match, "day"):
            if not 1 <= int(day) <= day_count:
                return None
            first = last = date(year, month, int(day))
    start, end = _PARTS.get((match["part"] or "").lower(), (0.0, 1.0))
    length = (last - first).days
    return DateRange(*(first.toordinal() + round(length * fraction) for fraction in (start, end)))


def get_date_field(match: re.Match[str], field: str) -> str | None:
    """Return the "year", "month" or "day" of a match of `DATE`, in whichever form it has."""
    return next((text for name, text in match.groupdict().items() if text and field in name), None)


def expand_short_years(labels: Sequence[str]) -> tuple[str, ...]:
    """Return `labels` with four-digit years, if they are like "Feb-20", "FY19" or "18/19".

    The number after a month is a day, and is kept, if adjacent labels have the same month.
    """
    seasons = [_SHORT_SEASON.fullmatch(label) for label in labels]
    if all(season and (int(season[1]) + 1) % 100 == int(season[2]) for season in seasons):
        return tuple(f"{_expand_year(season[1])}/{season[2]}" for season in seasons if season)
    matches = [match for label in labels if (match := _SHORT_YEAR.search(label))]
    if len(matches) < len(labels) or any(re.search(_FULL_YEAR, label) for label in labels):
        return tuple(labels)
    steps = [(a[1] == b[1], abs(int(a[3]) - int(b[3]))) for a, b in pairwise(matches)]
    are_months = all(match[1].isalpha() and match[1] != "FY" for match in matches)
    are_days = any(is_same for is_same, _ in steps) and not all(is_same for is_same, _ in steps)
    if are_months and all(match[2] == " " for match in matches):
        is_range = all(len(_SHORT_YEAR.findall(label)) > 1 for label in labels)
        if not is_range and (are_days or any(is_same or 1 < gap < 99 for is_same, gap in steps)):
            return tuple(labels)
    return tuple(_SHORT_YEAR.sub(lambda m: f"{m[1]} {_expand_year(m[3])}", text) for text in labels)


def _expand_year(digits: str) -> int:
    return int(digits) + (2000 if digits < "50" else 1900)


@lru_cache(maxsize=16_384)
def find_year(label: str) -> int | None:
    """Return the first year in `label`, or None."""
    match = _YEAR.search(label) or _YEAR.search(" ".join(get_match_keys(label)))
    return int(match[1]) if match else None


@lru_cache(maxsize=16_384)
def _parse_date(label: str) -> tuple[int, int, int] | None:
    """Return (year, part of the year, day), with 0 for a missing field, or None for no date."""
    keys = get_match_keys(label)
    year = find_year(label) or 0
    part = next((names[key] for names in (_MONTHS, _DAYS) for key in keys if key in names), 0)
    if not part and (match := _PART.search(label) or _STEP.match(label)):
        part = int(match[match.lastindex or 0])
    short_numbers = [int(key) for key in keys if key.isdecimal() and len(key) < 3]
    return (year, part, short_numbers[-1] if short_numbers else 0) if year or part else None


def get_chronological_order(labels: Sequence[str]) -> list[int]:
    """Return the indices of the date labels, earliest first, or [] if under 75% are dates."""
    dates = {index: fields for index, text in enumerate(labels) if (fields := _parse_date(text))}
    if len(set(dates.values())) < max(2, 0.75 * len(labels)):
        return []
    if all(year for year, _, _ in dates.values()):
        return sorted(dates, key=dates.__getitem__)
    # Without years, "Nov, Dec, Jan" is ambiguous, so use the table's order or its reverse.
    steps = [later > earlier for earlier, later in pairwise(dates.values())]
    return list(dates) if 2 * sum(steps) >= len(steps) else list(reversed(dates))
