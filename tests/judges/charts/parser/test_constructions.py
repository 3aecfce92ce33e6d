"""True and false claims for each construction, on seeded random tables.

A generator returns a table and its statements: the construction, a sentence, and its truth value.
"""

from collections import defaultdict
from datetime import date, timedelta
from random import Random

import pytest

from judges.charts.claims import ChartCase
from judges.charts.table import read_table
from tests.support.chart_agreement import judge_case

CLUBS = ["Ashby", "Brill", "Corfe", "Deal", "Esher", "Frome"]
YEARS = list(range(2012, 2020))


def sample_values(random, count):
    """Return distinct values that differ by more than the tolerance."""
    return random.sample([round(21 * 1.45**power) for power in range(9)], count)


def format_table(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def generate_series_statements(random):
    values = sample_values(random, len(YEARS))
    loans = dict(zip(YEARS, values, strict=True))
    start, end = random.choice(YEARS[:3]), random.choice(YEARS[-3:])
    period = [year for year in YEARS if start <= year <= end]
    year, peak = random.choice(period), max(period, key=loans.get)
    limit = random.choice(sorted(values)[3:]) - 1
    above = [year for year in YEARS if loans[year] > limit]
    count = max(2, len(above) + random.randint(0, 1))
    low, high = sorted((start, end), key=loans.get)
    ratio = loans[high] / loans[low]
    earlier = YEARS[: YEARS.index(end)]
    statements = [
        ("rank_in_period", f"Loans from {start} to {end} peaked in {year}.", year == peak),
        ("rank_in_period", f"Between {start} and {end}, loans were highest in {peak}.", True),
        (
            "rank_before",
            f"Before {end}, loans were lowest in {start}.",
            start == min(earlier, key=loans.get),
        ),
        ("only", f"{above[0]} is the only year above {limit}.", len(above) == 1),
        ("frequency", f"Loans exceeded {limit} in {count} years.", count == len(above)),
        (
            "persistent_bound",
            f"Loans have stayed above {limit} since {end}.",
            all(y in above for y in YEARS if y >= end),
        ),
        ("ratio_word", f"Loans more than tripled from {loans[low]} to {loans[high]}.", ratio > 3),
        (
            "arithmetic",
            f"{values[0]} + {values[1]} = {values[0] + values[1] + year % 2}",
            not year % 2,
        ),
    ]
    return format_table("Year,Loans", YEARS, values), statements


def generate_two_series_statements(random):
    imports, gaps = sample_values(random, 3), sample_values(random, 3)
    signs = [1, random.choice([1, -1]), 1]
    imports = [value + 600 for value in imports]
    exports = [value + sign * gap for value, sign, gap in zip(imports, signs, gaps, strict=True)]
    statements = [
        (
            "gap_trend",
            "The gap between exports and imports widened from 2012 to 2014.",
            gaps[2] > gaps[0],
        ),
        ("universal_comparison", "Exports exceeded imports in every year.", -1 not in signs),
        ("only_comparison", "2012 is the only year in which exports were above imports.", False),
        (
            "only_comparison",
            "2013 is the only year in which imports were above exports.",
            -1 in signs,
        ),
    ]
    return format_table("Year,Exports,Imports", YEARS[:3], exports, imports), statements


def generate_record_statements(random):
    wins, draws = random.sample(range(2, 20), 6), random.sample(range(2, 20), 6)
    points = random.sample(range(31, 99), 6)
    a, b = random.randrange(3), random.randrange(3)
    limit = sorted(wins)[2]
    subset = [index for index in range(6) if wins[index] > limit]
    best = max(subset, key=draws.__getitem__)
    member, count = random.choice(subset), random.choice([3, 4])
    others = [index for index in range(6) if index != 5]
    statements = [
        ("row_by_value", f"The club with {wins[a]} wins has {points[b]} points.", a == b),
        ("row_by_value", f"When the draws are {draws[a]}, the wins are {wins[b]}.", a == b),
        (
            "extreme_of_matches",
            f"The most draws for a club with more than {limit} wins is {draws[member]}.",
            member == best,
        ),
        (
            "rank_among_matches",
            f"Among clubs with more than {limit} wins, {CLUBS[member]} has the most draws.",
            member == best,
        ),
        ("count_of_matches", f"{count} clubs have more than {limit} wins.", count == 3),
        ("rank_column", f"{CLUBS[a]} has the highest rank.", a == 0),
        ("rank_column", f"{CLUBS[a]} is ranked second.", a == 1),
        ("rank_column", f"{CLUBS[a]} is ranked higher than {CLUBS[(a + 1) % 3]}.", a < 2),
        (
            "exclusion",
            f"Apart from Frome, {CLUBS[a]} has the most points.",
            a == max(others, key=points.__getitem__),
        ),
    ]
    return format_table(
        "Club,Rank,Wins,Draws,Points", CLUBS, range(1, 7), wins, draws, points
    ), statements


def generate_date_statements(random):
    days = [date(2021, 1, 10) + timedelta(days=30 * index) for index in range(8)]
    values = sample_values(random, 8)
    a, b = random.randrange(3), random.randrange(3)
    peak = days[random.choice([values.index(max(values)), a])]
    statements = [
        ("date", f"On {days[a]:%B} {days[a].day}, 2021, there were {values[b]} cases.", a == b),
        ("date_rank", f"Cases peaked in {peak:%B %Y}.", values[days.index(peak)] == max(values)),
        ("date_range", f"Cases rose from {days[a]:%B} to {days[6]:%B %Y}.", values[6] > values[a]),
        (
            "extent",
            f"The chart shows cases from January 2021 to {days[7 - 5 * (a > 0)]:%B %Y}.",
            a == 0,
        ),
    ]
    return format_table("Date,Cases", days, values), statements


def generate_rate_statements(random):
    rates = [random.choice([1, -1]) * value / 10 for value in sample_values(random, 4)]
    statements = [("rate_series", f"In 2014 the economy grew by {abs(rates[2])}%.", rates[2] > 0)]
    return format_table("Year,GDP growth", YEARS[:4], [f"{rate}%" for rate in rates]), statements


@pytest.mark.parametrize(
    "generate",
    [
        generate_series_statements,
        generate_two_series_statements,
        generate_record_statements,
        generate_date_statements,
        generate_rate_statements,
    ],
)
def test_local_judge_supports_true_statements_and_flags_false_ones(generate):
    errors, truth_values = {}, defaultdict(set)
    for seed in range(40):
        table, statements = generate(Random(seed))
        for name, sentence, is_true in statements:
            truth_values[name].add(is_true)
            claims = judge_case(ChartCase(sentence, read_table(table))).claims
            verdicts = {claim.verdict for claim in claims}
            if (verdicts != {"supported"}) if is_true else ("unsupported" not in verdicts):
                errors[name] = (sentence, is_true, [claim.reason for claim in claims], table)
    assert errors == {}
    assert [name for name, seen in truth_values.items() if len(seen) < 2] == []
