"""Correct the role of each term from its neighbours, by the ordered rules of `RETAG_RULES`."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    get_free_axes,
    has_role,
    has_sense,
    has_word,
    is_ambiguous_label,
)
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense, get_role
from judges.charts.text.numbers import Number
from judges.charts.verification.table_index import TableIndex

_OPERATIONS_BY_SIGN = {"-": Sense.DIFFERENCE, "+": Sense.SUM, "/": Sense.RATIO}
_AMOUNT_ROLES = (Role.NUMBER, Role.MULTIPLE, Role.CARDINAL, Role.ORDINAL, Role.TIME)
_MAX_ODDS_DENOMINATOR = 20
_NUMBER_WORDS = {"no": 0, "zero": 0, "once": 1, "single": 1, "twice": 2}
_OPPOSITE_TAGS = {
    (Role.HIGHEST, Sense.SIZE): (Role.LOWEST, Sense.SIZE),
    (Role.LOWEST, Sense.SIZE): (Role.HIGHEST, Sense.SIZE),
    (Role.COMPARATIVE, Sense.ABOVE): (Role.COMPARATIVE, Sense.BELOW),
    (Role.COMPARATIVE, Sense.BELOW): (Role.COMPARATIVE, Sense.ABOVE),
}


class Window(NamedTuple):
    """The term at `position` in `sentence`, with the two terms before it and the four after it."""

    term: Term
    before: Terms
    after: Terms
    sentence: Terms
    position: int
    table: TableIndex


# A rule retags the window's term, and returns True, if it applies.
RetagRule = Callable[[Window], bool]


def retag_terms(terms: Terms, table: TableIndex) -> list[Term]:
    """Apply the first matching rule to each term in place, from left to right."""
    terms = [term for term in terms if (term.previous_word, term.word) != ("vs", ".")]
    _untag_incidental_labels(terms)
    for index, term in enumerate(terms):
        if not (rules := RETAG_RULES[term.role]):
            continue
        before, after = terms[max(0, index - 2) : index], terms[index + 1 : index + 5]
        window = Window(term, before, after, terms, index, table)
        for rule in rules:
            if rule(window):
                break
    return terms


def _retag_ratio_denominator(window: Window) -> bool:
    """The 1 of "a ratio of 1.5 to 1" is not a value."""
    term = window.term
    if (term.previous_word, term.word) != ("to", "1"):
        return False
    return has_sense(window.sentence, Role.OPERATION, Sense.RATIO) and _set_tag(term, Role.WORD)


def _retag_multiplier(window: Window) -> bool:
    """The number in "more than three times Spain's" is a multiple, unlike "3 times in 2019"."""
    term, after = window.term, window.after
    if not (
        term.previous_word == "than"
        and term.role in (Role.NUMBER, Role.CARDINAL)
        and len(after) > 1
        and after[0].word == "times"
        and (
            after[1].role in (Role.LABEL, Role.COMPARATIVE)
            or after[1].word in ("as", "that", "the")
        )
    ):
        return False
    term.numeral = term.numeral or term.text
    _set_tag(after[0], Role.FILLER, Sense.GENERIC)
    return _set_tag(term, Role.MULTIPLE, Sense.NUMERAL)


def _retag_odds(window: Window) -> bool:
    """On a chart of percentages, "one in five" is 20%."""
    term, after = window.term, window.after
    if not window.table.is_percent or len(after) < 2 or after[0].word != "in":
        return False
    if has_role(window.before, Role.RANK) or has_role(after, Role.COUNTED, Role.TIME):
        return False
    part, total = (t.numeral if t.role is Role.CARDINAL else t.text for t in (term, after[1]))
    if not (
        part.isdecimal()
        and total.isdecimal()
        and 0 < int(part) < int(total) <= _MAX_ODDS_DENOMINATOR
    ):
        return False
    _set_percentage(term, round(100 * int(part) / int(total)))
    for consumed in after[:2]:
        _set_tag(consumed, Role.UNIT, Sense.GENERIC)
        consumed.number = None
    return True


def _retag_number(window: Window) -> bool:
    """Some numbers are not values ("per 100,000", "CO2") and some are counts ("top 3")."""
    term = window.term
    if term.role is not Role.NUMBER:
        return False
    if _is_non_quantity(term, window.before) or _is_window_length(term, window.after):
        _set_tag(term, Role.WORD)
    elif _is_small_count(term, window.before, window.after):
        _set_tag(term, Role.CARDINAL, Sense.NUMERAL)
        term.numeral = term.text
    _inherit_scale(term, window.after)
    return True


def _retag_cardinal(window: Window) -> bool:
    """A number word gets its value, and before "times" it is a number."""
    term = window.term
    if term.role is not Role.CARDINAL:
        return False
    if _is_window_length(term, window.after):
        return _set_tag(term, Role.WORD, Sense.NONE)
    term.number = Number(int(term.numeral))
    following = window.after[:1]
    is_amount = has_word(following, "times", "percent", "percentage points") or (
        has_role(following, Role.COMPARATIVE) and has_word(window.sentence, "than", "compared to")
    )
    if is_amount:
        term.role, term.text = Role.NUMBER, term.numeral
    return True


def _retag_number_word(window: Window) -> bool:
    """The "no" of "A had no wins" is 0, and the "once" of "A won once" is 1."""
    term, following = window.term, window.after[:1]
    value = _NUMBER_WORDS.get(term.word)
    if value is None:
        return False
    if term.word == "no":
        keys = {key for noun in following for key in get_match_keys(noun.word)}
        names_values = any(t.labels and t.axis for t in following) or bool(
            keys & window.table.topic_keys
        )
        if not names_values or term.previous_word not in (*CUES["before_value"], "have", "having"):
            return False
    elif term.word != "zero" and not window.table.has_distinct_measures:
        return False
    if term.word == "twice" and has_word(following, "as", "the"):
        return False
    term.role, term.text, term.number = Role.NUMBER, str(value), Number(value)
    return True


def _retag_change_as_rate(window: Window) -> bool:
    """On a chart of growth rates, "the economy shrank by 2%" states a value of -2%."""
    term = window.term
    if term.sense not in (Sense.UP, Sense.DOWN) or not window.table.is_rate_of_change:
        return False
    amount = next((t for t in window.after if t.number and t.number.percent), None)
    subject = window.sentence[: window.position]
    if (
        not amount
        or amount.previous_word.split(" ")[-1] not in ("by", term.word)
        or has_word(subject, *CUES["rate_of_change"], "rate", "it")
    ):
        return False
    amount.previous_word = "at"
    for preposition in filter(lambda t: t.word == "by" and t.start < amount.start, window.after):
        preposition.word = "at"
    if term.sense is Sense.DOWN and amount.amount.digits > 0:
        amount.text, amount.number = (
            f"-{amount.text}",
            amount.amount._replace(digits=-amount.amount.digits),
        )
    for baseline in filter_by_role(window.sentence, Role.TIME):
        if baseline.sense is Sense.PREVIOUS:
            _set_tag(baseline, Role.FILLER, Sense.GENERIC)
    return _set_tag(term, Role.LINK, Sense.COPULA)


def _retag_better_rank(window: Window) -> bool:
    """In a series of ranks, "highest" and "higher than A" mean the smaller number."""
    term, series = (
        window.term,
        get_axis_labels(window.sentence, 1) if window.term.word in CUES["rank_order"] else [],
    )
    if not series or not any(label.labels <= window.table.rank_series for label in series):
        return False
    nearest = min(series, key=lambda label: abs(label.start - term.start))
    if not nearest.labels <= window.table.rank_series or has_role(window.after[:2], Role.NUMBER):
        return False
    return _set_tag(term, *_OPPOSITE_TAGS.get((term.role, term.sense), (term.role, term.sense)))


def _retag_ordinal_as_category(window: Window) -> bool:
    """If the categories are ranks, "second place" is the category 2."""
    term, table = window.term, window.table
    if (
        term.role is not Role.ORDINAL
        or table.evidence.category_axis.casefold() not in CUES["rank_series"]
    ):
        return False
    if term.numeral not in table.axes[0] or has_role(window.after[:2], *EXTREME_ROLES):
        return False
    term.text, term.labels = term.numeral, table.resolve_label(term.numeral)
    return _set_tag(term, Role.LABEL, Sense.FULL_LABEL)


def _retag_matches_as_noun(window: Window) -> bool:
    """In "won 3 matches", "matches" is not a comparison."""
    return (
        window.term.word == "matches"
        and window.term.role is Role.BOUND
        and has_role(
            window.before[-1:], Role.NUMBER, Role.CARDINAL, Role.COMPARATIVE, *EXTREME_ROLES
        )
        and _set_tag(window.term, Role.WORD, Sense.NONE)
    )


def _retag_majority(window: Window) -> bool:
    """On a chart of percentages, "a majority" with no figure is the lower bound 50%."""
    term = window.term
    if (
        term.word != "majority"
        or not window.table.has_percent_cells
        or not has_word(window.before[-1:], "a")
        or get_free_axes(window.sentence, window.table)
        or has_role(window.sentence, Role.NUMBER)
    ):
        return False
    _set_percentage(term, 50)
    return True


def _retag_improvement(window: Window) -> bool:
    """On a chart of mortality or unemployment, "improved" is a fall."""
    if window.term.word != "improved":
        return False
    words = window.table.heading.casefold().split()
    is_fall = not CUES["lower_is_better"].isdisjoint(words)
    return is_fall and _set_tag(window.term, Role.TREND, Sense.DOWN)


def _retag_top_as_bound(window: Window) -> bool:
    """Before a number, "topped" means "exceeded". So does "crossed", if the one series rises."""
    term, table = window.term, window.table
    if term.word not in CUES["exceeding"]:
        return False
    if not has_role([t for t in window.after[:2] if t.word != "the"][:1], Role.NUMBER):
        return False
    values = [table.values.get((row, 0), 0.0) for row in table.time_order]
    is_rising = len(table.axes[1]) == 1 and bool(values) and values == sorted(values)
    return (
        term.role is Role.HIGHEST or (is_rising and not has_word(window.sentence, "between"))
    ) and _set_tag(term, Role.BOUND, Sense.ABOVE)


def _retag_hedged_equality(window: Window) -> bool:
    """The phrases "nearly identical" and "about the same" mean "similar"."""
    term = window.term
    return (
        term.sense is Sense.EQUAL
        and term.hedge is Sense.ABOUT
        and term.word in ("identical", "same")
        and _set_tag(term, Role.BOUND, Sense.SIMILAR)
    )


def _retag_most_as_quantifier(window: Window) -> bool:
    """In "most respondents" and "on most days", "most" is a majority and not a superlative."""
    return (
        window.term.word == "most"
        and window.term.previous_word in ("", "on", "in", "for", "that")
        and not has_word(window.before[-1:], "the")
        and any(noun.word.endswith("s") and not noun.labels for noun in window.after[:1])
        and _set_tag(window.term, Role.QUANTIFIER, Sense.SOME)
    )


def _retag_lead_as_gap(window: Window) -> bool:
    """In "its lead grew", "lead" is a difference."""
    return (
        window.term.word == "lead"
        and has_role(window.after[:2], Role.TREND)
        and _set_tag(window.term, Role.OPERATION, Sense.DIFFERENCE)
    )


def _retag_frequency(window: Window) -> bool:
    """After a threshold, as in "exceeded 5 only once", "once" and "twice" are counts."""
    term, earlier = window.term, window.sentence[: window.position]
    if (
        term.word not in ("once", "twice")
        or not has_role(earlier, Role.NUMBER)
        or not has_role(earlier, *COMPARISON_ROLES)
    ):
        return False
    if window.after and not has_word(window.after[:1], ".", ",", ";", "(", ":"):
        return False
    term.numeral = str(_NUMBER_WORDS[term.word])
    term.number = Number(int(term.numeral))
    return _set_tag(term, Role.CARDINAL, Sense.NUMERAL)


def _retag_earlier_episode(window: Window) -> bool:
    """In "after this dip", the trend is not asserted again."""
    return (
        window.term.role is Role.TREND
        and [
            term.word in words
            for term, words in zip(
                window.before,
                (("after", "following", "despite"), ("this", "that", "these")),
                strict=False,
            )
        ]
        == [True, True]
        and _set_tag(window.term, Role.FILLER, Sense.GENERIC)
    )


def _retag_chart_suggests(window: Window) -> bool:
    """With the chart as its subject, "suggests" is not speculation."""
    return (
        window.term.word == "suggests"
        and window.term.previous_word in ("chart", "graph", "table", "data")
        and _set_tag(window.term, Role.LINK, Sense.SHOWS)
    )


def _retag_comparative_as_superlative(window: Window) -> bool:
    """Both "more than any other" and "the group with the bigger gap" are superlatives."""
    term, after = window.term, window.after
    if term.role is not Role.COMPARATIVE:
        return False
    is_attribute = (
        (term.previous_word == "with" or has_word(window.before[-1:], "the"))
        and has_sense(after[:2], Role.OPERATION, Sense.DIFFERENCE)
        and not has_sense(window.sentence, Role.LINK, Sense.THAN)
    )
    later = window.sentence[window.position :]
    than_others = any(
        t.sense is Sense.ALL_OTHERS and t.previous_word in ("than", "in") for t in later
    )
    if (
        not is_attribute
        and not than_others
        and not has_sense(after, Role.QUANTIFIER, Sense.ALL_OTHERS)
    ):
        return False
    return _set_tag(term, Role.HIGHEST if term.sense is Sense.ABOVE else Role.LOWEST)


def _retag_operator_between_labels(window: Window) -> bool:
    """The sign in "Bags - Toys = 21" is an operation."""
    return (
        window.term.word in _OPERATIONS_BY_SIGN
        and has_role(window.before[-1:], Role.LABEL)
        and has_role(window.after[:1], Role.LABEL)
        and has_word(window.sentence[window.position + 1 : window.position + 8], "=")
        and _set_tag(window.term, Role.OPERATION, _OPERATIONS_BY_SIGN[window.term.word])
    )


def _retag_hedge_as_bound(window: Window) -> bool:
    """With no amount after it, "slightly above" is a comparison."""
    return (
        window.term.role is Role.HEDGE
        and window.term.sense is not Sense.ABOUT
        and not has_role(window.after[:2], *_AMOUNT_ROLES)
        and _set_tag(window.term, Role.BOUND)
    )


def _retag_over_as_preposition(window: Window) -> bool:
    """The "over" of "over several years" is not a bound."""
    return (
        window.term.word == "over"
        and not has_role(window.after[:2], Role.NUMBER, Role.MULTIPLE)
        and _set_tag(window.term, Role.FILLER, Sense.GENERIC)
    )


def _retag_trend_word_in_heading(window: Window) -> bool:
    """On a chart of growth rates, "growth" is not a trend."""
    return (
        window.term.role is Role.TREND
        and window.term.word in window.table.heading.casefold().split()
        and _set_tag(window.term, Role.WORD, Sense.NONE)
    )


def _retag_excluded_label(window: Window) -> bool:
    """The label in "the total outside Germany" makes it an operation that has no check."""
    return (
        window.term.role is Role.LABEL
        and get_role(window.term.previous_word) is Role.EXCLUSION
        and window.term.previous_word not in CUES["excluding"]
        and _set_tag(window.term, Role.OPERATION, Sense.OTHER)
    )


def _retag_fraction(window: Window) -> bool:
    """A fraction is a percentage ("by a third"), a ratio, or not an amount ("a third bar")."""
    term = window.term
    if term.role is not Role.MULTIPLE or float(term.numeral) >= 1 or term.word == "halved":
        return False
    is_amount = term.previous_word in ("by", "than") or has_word(window.after[:1], "of", "as")
    is_mixed_number = term.previous_word == "and" and has_word(
        window.before[-1:], "a"
    )  # "five and a half"
    if is_mixed_number or (term.word != "half" and not is_amount):
        _set_tag(term, Role.WORD, Sense.NONE)
    elif (
        has_word(window.after[:1], "of")
        and has_word(window.after[1:3], "all", "total", "combined")
        and has_role(window.sentence[: window.position], Role.LABEL)
    ):
        _set_percentage(term, round(100 * float(term.numeral)))  # "A is half of the total"
    elif (
        has_word(window.sentence[max(0, window.position - 3) : window.position], "by")
        or (
            window.table.is_percent
            and not any(map(_is_possessive_label, window.after[1:2]))  # "a third of Russia's"
            and term.previous_word in CUES["before_fraction"]
            and not has_word(window.after[:1], "that", "as")
        )
    ):
        _set_percentage(term, round(100 * float(term.numeral)))
        term.hedge = term.hedge or Sense.ABOUT
    return True


def _retag_versus_between_numbers(window: Window) -> bool:
    """In "(72% vs. 39%)", "vs." joins a list."""
    if not (
        window.term.word in ("vs", "versus")
        and has_role(window.before[-1:], Role.NUMBER)
        and has_role(window.after[:1], Role.NUMBER)
        and window.before[-1].previous_word == "("
    ):
        return False
    window.term.sense, window.term.word = Sense.CONJUNCTION, "and"
    return True


def _retag_stative_fall(window: Window) -> bool:
    """On a chart with no time axis, "falls below 30" means "is below 30"."""
    following = window.after[:1]
    return (
        window.term.role is Role.TREND
        and window.term.word in ("fall", "falls")
        and not window.table.time_order
        and (
            has_role(following, Role.BOUND)
            or has_word(following, "between", "within", "into", "in")
        )
        and _set_tag(window.term, Role.LINK, Sense.COPULA)
    )


def _retag_percent_of_total(window: Window) -> bool:
    """On a chart of percentages, "45% of the total" is not a sum."""
    if (window.term.previous_word, window.term.word) != ("of", "total"):
        return False
    preceding = window.sentence[max(0, window.position - 3) : window.position]
    return (
        window.table.is_percent
        and any(term.number and term.number.percent for term in preceding)
        and _set_tag(window.term, Role.FILLER, Sense.GENERIC)
    )


def _retag_total_as_series(window: Window) -> bool:
    """Beside a "Total" series, "a total of 5" and "the same total" name it, and are not sums."""
    term, column = window.term, window.table.find_total(1)
    if term.word != "total" or column is None or len(window.table.axes[1]) < 2:
        return False
    is_value = has_word(window.after[:1], "of") and has_role(window.after[1:3], Role.NUMBER)
    is_compared = has_role(window.before[-1:], *COMPARISON_ROLES, *EXTREME_ROLES)
    is_sum = get_axis_labels(window.sentence, 1) or (
        is_value and len(get_axis_labels(window.sentence, 0)) > 1
    )
    if not (is_value or is_compared) or (is_sum and term.previous_word != "with"):
        return False
    term.labels, term.shadowed_labels = frozenset([(1, column)]), frozenset()
    return _set_tag(term, Role.LABEL, Sense.FULL_LABEL)


def _retag_indefinite_year(window: Window) -> bool:
    """In "in a year with 5 wins", "a year" is not a rate."""
    return (
        (window.term.previous_word, window.term.word) == ("in", "a year")
        and has_word(window.after[:1], *CUES["before_condition"])
        and _set_tag(window.term, Role.FILLER, Sense.GENERIC)
    )


def _retag_ranked_as_series(window: Window) -> bool:
    """In "A ranked higher than B", the verb names the table's one series of ranks."""
    term, table = window.term, window.table
    if term.word not in ("ranked", "ranks") or not has_role(window.after[:1], Role.COMPARATIVE):
        return False
    if len(table.rank_series) != 1 or not table.has_distinct_measures:
        return False
    term.text, term.labels = table.axes[1][min(table.rank_series)[1]], table.rank_series
    return _set_tag(term, Role.LABEL, Sense.FULL_LABEL)


def _retag_noun_as_total_series(window: Window) -> bool:
    """Beside "Total passengers" and "Domestic passengers", "passengers" alone is the total."""
    term, table = window.term, window.table
    if not table.has_distinct_measures or get_axis_labels(window.sentence, 1) not in ([], [term]):
        return False
    name = ("total", *get_match_keys(term.word))
    columns = [i for i, text in enumerate(table.axes[1]) if get_match_keys(text) == name]
    if len(columns) != 1 or len(name) == 1 or term.sense is Sense.FULL_LABEL:
        return False
    term.text, term.labels = table.axes[1][columns[0]], frozenset([(1, columns[0])])
    return _set_tag(term, Role.LABEL, Sense.FULL_LABEL)


def _retag_ordinal_place(window: Window) -> bool:
    """The phrase "second place" means "second highest"."""
    return (
        window.term.word == "place"
        and has_role(window.before[-1:], Role.ORDINAL)
        and _set_tag(window.term, Role.HIGHEST, Sense.SIZE)
    )


def _retag_divide_as_noun(window: Window) -> bool:
    """In "the widest divide" and "furthest apart", the second word is a difference."""
    return (
        window.term.word in ("divide", "apart")
        and has_role(window.before, *EXTREME_ROLES)
        and _set_tag(window.term, Role.OPERATION, Sense.DIFFERENCE)
    )


def _retag_lost_as_negative_value(window: Window) -> bool:
    """On a chart of profits and losses, "lost 5" is a value and not a trend."""
    return (
        window.term.word == "lost"
        and window.table.has_mixed_signs
        and _set_tag(window.term, Role.UNIT, Sense.LOSS)
    )


def _retag_largest_loss(window: Window) -> bool:
    """On a chart of profits and losses, "the largest loss" is the lowest value."""
    return (
        window.term.role is Role.HIGHEST
        and has_sense(window.after[:1], Role.UNIT, Sense.LOSS)
        and window.table.has_mixed_signs
        and _set_tag(window.term, Role.LOWEST)
    )


def _retag_category_noun(window: Window) -> bool:
    """If the category axis is "Brand", then "brands" counts categories."""
    term = window.term
    if term.word in CUES["singular_categories"] and term.previous_word in ("1", "one"):
        return term.role is Role.FILLER and _set_tag(term, Role.COUNTED, Sense.CATEGORIES)
    return (
        term.role is Role.WORD
        and term.word.endswith("s")
        and get_match_keys(term.word) == get_match_keys(window.table.evidence.category_axis)
        and _set_tag(term, Role.COUNTED, Sense.CATEGORIES)
    )


# The rules in order, each with the roles that it applies to.
_ROLES_BY_RULE: dict[RetagRule, tuple[Role, ...]] = {
    _retag_ratio_denominator: (Role.NUMBER,),
    _retag_multiplier: (Role.NUMBER, Role.CARDINAL),
    _retag_odds: (Role.NUMBER, Role.CARDINAL),
    _retag_number: (Role.NUMBER,),
    _retag_cardinal: (Role.CARDINAL,),
    _retag_frequency: (Role.WORD, Role.MULTIPLE),
    _retag_number_word: (Role.WORD, Role.FILLER, Role.MULTIPLE),
    _retag_majority: (Role.WORD,),
    _retag_improvement: (Role.TREND,),
    _retag_top_as_bound: (Role.HIGHEST, Role.WORD),
    _retag_hedged_equality: (Role.BOUND,),
    _retag_most_as_quantifier: (Role.HIGHEST,),
    _retag_lead_as_gap: (Role.WORD,),
    _retag_change_as_rate: (Role.TREND,),
    _retag_better_rank: (Role.HIGHEST, Role.LOWEST, Role.COMPARATIVE),
    _retag_ordinal_as_category: (Role.ORDINAL,),
    _retag_matches_as_noun: (Role.BOUND,),
    _retag_earlier_episode: (Role.TREND,),
    _retag_chart_suggests: (Role.ASIDE,),
    _retag_comparative_as_superlative: (Role.COMPARATIVE,),
    _retag_operator_between_labels: (Role.SIGN,),
    _retag_hedge_as_bound: (Role.HEDGE,),
    _retag_over_as_preposition: (Role.BOUND,),
    _retag_trend_word_in_heading: (Role.TREND,),
    _retag_excluded_label: (Role.LABEL,),
    _retag_fraction: (Role.MULTIPLE,),
    _retag_versus_between_numbers: (Role.LINK,),
    _retag_stative_fall: (Role.TREND,),
    _retag_percent_of_total: (Role.OPERATION,),
    _retag_total_as_series: (Role.OPERATION,),
    _retag_indefinite_year: (Role.OPERATION,),
    _retag_ranked_as_series: (Role.RANK,),
    _retag_noun_as_total_series: (Role.WORD, Role.LABEL),
    _retag_ordinal_place: (Role.RANK,),
    _retag_divide_as_noun: (Role.ASIDE, Role.MARGIN),
    _retag_lost_as_negative_value: (Role.TREND,),
    _retag_largest_loss: (Role.HIGHEST,),
    _retag_category_noun: (Role.WORD, Role.FILLER),
}
RETAG_RULES = {
    role: [rule for rule, roles in _ROLES_BY_RULE.items() if role in roles] for role in Role
}


def _set_tag(term: Term, role: Role, sense: Sense | None = None) -> bool:
    """Set the role of `term`, and its sense unless None. Return True, as a rule's result."""
    term.role = role
    if sense is not None:
        term.sense = sense
    return True


def _set_percentage(term: Term, percent: int) -> None:
    term.role, term.text, term.number = Role.NUMBER, f"{percent}%", Number(percent, percent=True)


def _untag_incidental_labels(terms: Terms) -> None:
    """Untag partial labels such as "drug" (of "Any drug") in "the top drug is Aspirin"."""
    if len(filter_by_role(terms, Role.NUMBER)) > 1 or has_role(terms, *COMPARISON_ROLES):
        return
    full_labels = [term for term in terms if term.sense is Sense.FULL_LABEL]
    axes, labels = {term.axis for term in full_labels}, {term.labels for term in full_labels}
    for term, following in pairwise(terms):
        is_common_word = is_ambiguous_label(term) and term.text.isalpha()
        is_listed = not {term.previous_word, following.word}.isdisjoint({",", "and"})
        is_repeated = term.sense is Sense.PARTIAL_LABEL and term.labels in labels
        if is_repeated or (is_common_word and term.axis in axes and not is_listed):
            term.role, term.sense, term.labels = Role.WORD, Sense.NONE, frozenset()


def _is_possessive_label(term: Term) -> bool:
    """Return whether the span of a label has an "'s" that its text omits."""
    return bool(term.labels) and term.end - term.start == len(term.text) + len("'s")


def _is_non_quantity(term: Term, before: Terms) -> bool:
    """Return whether a number is part of a unit or name: "per 100,000", "COVID-19", "CO2"."""
    is_hyphenated = term.previous_word == "-"
    return term.previous_word in CUES["before_non_quantity"] or any(
        term.start - word.end == is_hyphenated and (is_hyphenated or len(word.word) < 3)
        for word in filter_by_role(before, Role.WORD)
    )


def _is_window_length(term: Term, after: Terms) -> bool:
    """Detect the number of "7-day average", of "seven-day average" and of "the 60s"."""
    words = [t.word for t in after[:2]]
    is_attached = bool(after) and after[0].start == term.end
    return is_attached and (
        words[0] == "s" or (words[0] == "-" and words[-1] in CUES["time_units"])
    )


def _is_small_count(term: Term, before: Terms, after: Terms) -> bool:
    """Return whether a number counts items or periods: "3 bars", "top 3", "for 10 years"."""
    noun = next((t for t in after[:2] if t.word != "-"), None)
    if not noun or not term.text.isdecimal() or len(term.text) > 2:
        return False
    is_top_n = term.previous_word in CUES["before_count_limit"] or any(
        previous.sense is Sense.SIZE for previous in before[-1:]
    )
    is_period = noun.word == "year" or noun.role is Role.TIME
    return (
        (noun.role in (Role.COUNTED, *EXTREME_ROLES) and noun.word != "points")
        or (term.text == "1" and noun.word in CUES["singular_categories"])
        or (is_period and term.previous_word in CUES["before_duration"])
        or (is_top_n and noun.role not in (Role.SIGN, Role.LINK))
    )


def _inherit_scale(term: Term, after: Terms) -> None:
    """Give the first number of "2.5 and 2 billion" the scale of the second."""
    if len(after) < 2 or after[0].word not in ("and", "to", "-"):
        return
    number, other, unit = term.number, after[1].number, after[1].text.rpartition(" ")[2]
    if (
        number
        and other
        and number.scale == 1 < other.scale
        and 0.1 < number.digits / (other.digits or 1) < 10
        and unit.isalpha()
        and not number.percent
    ):
        term.text, term.number = f"{term.text} {unit}", number._replace(scale=other.scale)
