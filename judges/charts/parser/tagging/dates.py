"""Tag a date such as "March 7, 2020" or "mid-April" as one term."""

import re
from collections.abc import Sequence

from judges.charts.parser.terms import Term
from judges.charts.text.dates import DATE, DATE_FIRST_WORDS, get_date_field, parse_date_range
from judges.charts.text.lexicon import Role, Sense
from judges.charts.text.tokens import Token
from judges.charts.verification.table_index import TableIndex

_YEAR = re.compile(r"(?<![\d.,])(?:19|20)\d\d(?![\d%]|[.,]\d)")
_NEXT_DATE_YEAR = re.compile(r" ?(?:,|-|to|and|or|through|until)[^.;]{1,30}?((?:19|20)\d\d)\b")
_MAX_LOOKBACK_CHARACTERS = 400


def match_date(
    tokens: Sequence[Token], start: int, text: str, table: TableIndex
) -> tuple[Term, int] | None:
    """Return the term of the date at `tokens[start]` and the index of the token after it.

    On a chart of months or days, a date is a label, or a `YEAR` if the chart lacks it. On any other
    chart it stands for its year, and is matched only if it has a day, which is then not a value.
    """
    word = tokens[start].word
    if word not in DATE_FIRST_WORDS and not word[0].isdecimal():
        return None
    match = DATE.match(text, tokens[start].start, tokens[-1].end)
    if not match or (match["lone_year"] and not match["part"]):
        return None
    year, has_day = get_date_field(match, "year"), bool(get_date_field(match, "day"))
    if not year and not (match["month"][0].isupper() or (has_day and match["month"] != "may")):
        return None
    end = next(
        (i for i in range(start, len(tokens)) if tokens[i].start >= match.end()), len(tokens)
    )
    term = Term(Role.YEAR, Sense.NONE, match[0], match[0].casefold(), *match.span())
    if table.date_ranges:
        term.text += "" if year else f" {_infer_year(match, text, table)}"
        if not (period := parse_date_range(term.text)):
            return None
        term.labels = table.find_date_labels(period)
    elif not has_day or (table.time_order and table.label_index.match_at(tokens, start)):
        return None
    elif not year:
        term.role = Role.WORD
    else:
        term.text, term.labels = year, table.try_resolve_label(year)
    if term.labels:
        term.role, term.sense = Role.LABEL, Sense.FULL_LABEL
    return term, end


def _infer_year(match: re.Match[str], text: str, table: TableIndex) -> str:
    """Return the year of the next date in a list, else of the last date, else of the chart.

    The first of these years in which the chart has the date is preferred.
    """
    following = _NEXT_DATE_YEAR.match(text, match.end())
    earlier = _YEAR.findall(text, max(0, match.start() - _MAX_LOOKBACK_CHARACTERS), match.start())
    labels = table.expanded_axes[table.main_axis]
    in_chart = [year for i in (-1, 0) for year in _YEAR.findall(labels[table.time_order[i]])]
    years: list[str] = [*(following.groups() if following else ()), *earlier[-1:], *in_chart, ""]
    periods = {year: parse_date_range(f"{match[0]} {year}") for year in years}
    return next((y for y, p in periods.items() if p and table.find_date_labels(p)), years[0])
