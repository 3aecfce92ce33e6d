"""The abstention rules, which replace a failing check with an `UnparsedCheck`.

Each `_match_*` generator yields the names of the rules that apply, in order. Only the first is
used, so the later conditions are not evaluated.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from judges.charts.checks import (
    ArithmeticCheck,
    ComparisonCheck,
    DescriptionCheck,
    LabelCheck,
    RankCheck,
    StoredCheck,
    TrendCheck,
    UnparsedCheck,
    ValueCheck,
    get_selectors,
)
from judges.charts.parser.abstention.distinct_measures import match_measure_rules
from judges.charts.parser.abstention.guessed_periods import match_period_rules
from judges.charts.parser.abstention.non_cell_numbers import (
    has_shadowed_label,
    match_non_value_rules,
    match_other_quantity_rules,
    match_other_unit_rules,
    may_omit_unit,
)
from judges.charts.parser.abstention.patterns import PATTERN_GROUPS, matches_pattern
from judges.charts.parser.disambiguation import is_unsupported
from judges.charts.parser.resolution.bounds import get_number_bound
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.selections import find_explicit_cell_pair
from judges.charts.parser.resolution.subjects import count_unknown_words, has_unknown_subject
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    COPULAS,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    has_role,
    has_sense,
    has_word,
    is_unknown_superlative,
)
from judges.charts.text.dates import find_year
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.table_index import TableIndex

# These find that the clause is about another quantity, so they withdraw its later checks too.
_OTHER_SUBJECT_RULES = ("possible_absolute_value", "possible_percentage")
_SELECTING_ROLES = (Role.LABEL, Role.WORD, Role.NEGATION, Role.EXCLUSION, Role.OPERATION)
_MIN_OTHER_SUBJECT_WORDS = 2


class AbstentionFilter:
    """Applies the rules to one response. A withdrawn check stays withdrawn in later clauses."""

    def __init__(self) -> None:
        self._rules_by_check: dict[StoredCheck, str] = {}

    def filter_checks(
        self, checks: Iterable[StoredCheck], clause: Terms, state: DiscourseState
    ) -> list[StoredCheck]:
        """Return the distinct checks after abstention."""
        filtered, clause_rule = [], None
        for check in checks:
            if is_unsupported(check, state.table) and (
                rule := self._rules_by_check.get(check)
                or next(_match_rules(check, clause, state), clause_rule)
            ):
                clause_rule = rule if rule in _OTHER_SUBJECT_RULES else clause_rule
                self._rules_by_check[check] = rule
                check = _withdraw_check(check, rule)
            filtered.append(check)
        return list(dict.fromkeys(filtered))

    def filter_query(
        self, checks: Iterable[StoredCheck], sentence: Terms, state: DiscourseState
    ) -> list[StoredCheck]:
        """Return the checks of a record query after abstention. Its numbers are already bound."""
        return [
            _withdraw_check(check, rule)
            if is_unsupported(check, state.table)
            and (rule := next(match_measure_rules(check, sentence, state), None))
            else check
            for check in checks
        ]


def withdraw_dependent_failures(
    checks: Sequence[StoredCheck], unconsumed: Terms, table: TableIndex
) -> list[StoredCheck]:
    """Withdraw each failing check whose meaning one of the `unconsumed` terms may change.

    A further predicate, such as the "highest" of "A is highest at 5", leaves the value false. A
    further label, condition or operation may select other cells, and so may a number in a record.
    """
    unconsumed = [term for term in unconsumed if not is_unknown_superlative(term)]
    is_selecting = has_role(unconsumed, *_SELECTING_ROLES) or (
        table.has_distinct_measures
        and has_role(unconsumed, Role.NUMBER, Role.CARDINAL, Role.QUANTIFIER)
    )
    if not is_selecting:
        return list(checks)
    return [
        _withdraw_check(check, "incomplete_reading")
        if not isinstance(check, ArithmeticCheck | DescriptionCheck)
        and is_unsupported(check, table)
        else check
        for check in checks
    ]


def _withdraw_check(check: StoredCheck, rule: str) -> UnparsedCheck:
    text = getattr(check, "value", None) or getattr(check, "label", f"the {check.kind}")
    return UnparsedCheck(text=text, rule=rule)


def _match_rules(check: StoredCheck, clause: Terms, state: DiscourseState) -> Iterator[str]:
    if isinstance(check, ValueCheck) and may_omit_unit(check, state):
        yield "possible_omitted_unit"
    number = _find_number_term(check, clause)
    if number:
        yield from _match_patterns("number", check, clause, state)
        if (
            len(filter_by_role(state.sentence, Role.LABEL)) != 1
            or not state.table.is_one_dimensional
        ):
            yield from _match_patterns("several_cells", check, clause, state)
        yield from match_non_value_rules(number, clause, state)
    if isinstance(check, ArithmeticCheck | DescriptionCheck):
        return
    yield from _match_patterns("table", check, clause, state)
    if not state.table.time_order and has_role(clause, Role.YEAR):
        yield from _match_patterns("undated", check, clause, state)
        if not find_year(state.table.heading):
            yield from _match_patterns("undated_title", check, clause, state)
    yield from match_measure_rules(check, clause, state)
    is_series_subject = state.table.has_distinct_measures  # the series' name is the subject
    if not is_series_subject and count_unknown_words(clause, state) >= _MIN_OTHER_SUBJECT_WORDS:
        yield "other_subject"
    if not any(cells.start or cells.end for cells in get_selectors(check)) or check.kind != "value":
        yield from _match_patterns(check.kind, check, clause, state)
    if isinstance(check, LabelCheck):
        yield from _match_label_rules(check, clause, state)
    elif (
        isinstance(check, ValueCheck)
        and check.bound == "equal"
        and (not check.cells.pick or check.cells.within)
    ):
        if number:
            if not state.table.find_cells_by_value(number.amount.digits):
                yield from _match_patterns("unprinted", check, clause, state)
            yield from match_other_quantity_rules(check, number, clause, state)
    else:
        if number and isinstance(check, ValueCheck):
            yield from match_other_unit_rules(number, state.table)
        yield from _match_relation_rules(check, clause, state)
        if isinstance(check, RankCheck) or any(cells.pick for cells in get_selectors(check)):
            yield from _match_rank_rules(check, clause, state)


def _match_label_rules(check: LabelCheck, clause: Terms, state: DiscourseState) -> Iterator[str]:
    if check.value is None:
        return
    if has_role(clause, Role.OPERATION) or any(term.calculation for term in clause):
        if _has_exclusion(clause, state):
            yield "exclusion"
        yield from _match_patterns("source", check, clause, state)
    elif has_shadowed_label(clause):
        yield "shadowed_label"


def _match_relation_rules(
    check: StoredCheck, clause: Terms, state: DiscourseState
) -> Iterator[str]:
    if _has_exclusion(clause, state) and not any(cells.without for cells in get_selectors(check)):
        yield "exclusion"
    yield from _match_patterns("relation", check, clause, state)
    if has_shadowed_label(clause):
        yield "shadowed_label"
    if isinstance(check, TrendCheck):
        yield from match_period_rules(check, clause, state)
        if has_unknown_subject(clause, state):
            yield "other_subject"
    if isinstance(check, ComparisonCheck) and _lacks_comparand(clause, state):
        yield "unnamed_comparand"
    if _uses_ambiguous_label(check, clause, state):
        yield "ambiguous_label"
    if isinstance(check, ComparisonCheck) and not find_explicit_cell_pair(clause):
        left, right = (state.table.try_select_points(cells) for cells in (check.left, check.right))
        if left and left == right and not check.left.pick and not check.right.pick:
            yield "same_cell_on_both_sides"
    # A shrinking loss is a rising value, and the smallest profit is not the lowest value.
    is_largest = isinstance(check, RankCheck) and has_word(clause, *CUES["largest"])
    if (
        state.table.min_value < 0
        and has_sense(clause, Role.UNIT, Sense.LOSS, Sense.PROFIT)
        and not is_largest
    ):
        yield "profit_or_loss"


def _match_rank_rules(check: StoredCheck, clause: Terms, state: DiscourseState) -> Iterator[str]:
    question = state.question
    yield from _match_patterns("rank", check, clause, state)
    if (
        isinstance(check, RankCheck)
        and state.table.is_one_dimensional
        and has_role(clause, Role.NUMBER)
    ):
        yield from _match_patterns("valued_rank", check, clause, state)
    if state.table.evidence.title:
        yield from _match_patterns("titled_rank", check, clause, state)
    earlier = state.get_preceding_terms(clause[0])
    if has_word(earlier[:1], "of", "among") and has_role(earlier, *COMPARISON_ROLES):
        yield "rank_in_conditional_subset"  # "of those above 100, A is the highest"
    if _opens_with_unknown_subset(state):
        yield "rank_in_unknown_subset"
    yield from _match_patterns("question_rank", check, question, state)
    is_yes_or_no = has_word(question[:1], *COPULAS, "do", "does", "did")
    if not is_yes_or_no and any(
        get_number_bound(n, question) != "equal" for n in filter_by_role(question, Role.NUMBER)
    ):
        yield "question_threshold"  # "which is the highest below 50?"
    is_equation = any(t.word == "equal" and t.previous_word in (*COPULAS, "not") for t in clause)
    if has_sense(clause, Role.BOUND, Sense.EQUAL) and not is_equation:
        yield "rank_among_equals"  # "the highest with the same share"


def _match_patterns(
    group: str, check: StoredCheck, terms: Terms, state: DiscourseState
) -> Iterator[str]:
    if group not in PATTERN_GROUPS:
        return
    number, labels = _find_number_term(check, terms), _get_labels(check)
    symbols = [_get_symbols(t, number, labels, state) for t in terms if t.word not in ('"', "-")]
    for name, pattern in PATTERN_GROUPS[group].items():
        if matches_pattern(pattern, symbols):
            yield name


def _get_symbols(
    term: Term, number: Term | None, labels: set[str], state: DiscourseState
) -> set[str]:
    """Return the pattern symbols that match `term`, for a check of `number` under `labels`."""
    conditions = {
        "@this": term is number,
        "@its": term.role is Role.LABEL and term.text in labels,
        "@extreme": term.role in EXTREME_ROLES,
        "@dated": term.role is Role.LABEL and term.text.isdecimal(),
        "@unknown-name": term.role is Role.NAME and not state.is_given(term),
        "@unknown": term.role is Role.WORD
        and not term.word.endswith("ed")
        and not state.is_given(term),
    }
    special = [symbol for symbol, applies in conditions.items() if applies]
    return {term.word, f"@{term.role}", f"@{term.role}.{term.sense}", *special}


def _find_number_term(check: StoredCheck, terms: Terms) -> Term | None:
    value = getattr(check, "value", None)
    return next(
        (t for t in filter_by_role(terms, Role.NUMBER) if t.text == value and not t.calculation),
        None,
    )


def _get_labels(check: StoredCheck) -> set[str]:
    return {label for cells in get_selectors(check) for label in cells.labels}


def _lacks_comparand(clause: Terms, state: DiscourseState) -> bool:
    """Detect "A and B are larger", where neither the clause nor a question names the comparand."""
    is_open = has_role(clause, Role.COMPARATIVE) and not has_word(
        clause, "than", *CUES["compared_to"]
    )
    return is_open and not state.question and len(filter_by_role(clause, Role.LABEL)) < 3


def _opens_with_unknown_subset(state: DiscourseState) -> bool:
    """Detect "Of the territories, ...", but not "Of the countries shown, ..."."""
    opening = list(takewhile(lambda term: term.word != ",", state.sentence))
    if not has_word(opening[:1], "of", "among") or len(opening) == len(state.sentence):
        return False
    is_one_label = state.table.is_one_dimensional and len(filter_by_role(opening, Role.LABEL)) == 1
    return is_one_label or count_unknown_words(opening, state) > 0


def _has_exclusion(clause: Terms, state: DiscourseState) -> bool:
    return has_role([*clause, *state.question], Role.EXCLUSION)


def _uses_ambiguous_label(check: StoredCheck, clause: Terms, state: DiscourseState) -> bool:
    """Return whether a label of `check` was matched by a word that may not identify it."""
    labels = _get_labels(check)
    for label in filter_by_role(state.sentence, Role.LABEL):
        if (
            label.sense is not Sense.PARTIAL_LABEL
            or label.text not in labels
            or label.text.isdecimal()
        ):
            continue
        if isinstance(check, ComparisonCheck) and _are_parallel_groups(check, state.table):
            continue
        if len(label.labels) > 1 or (
            label.text.islower()
            and label.previous_word not in ("between", "and")
            and has_sense(get_axis_labels(clause, label.axis), Role.LABEL, Sense.FULL_LABEL)
        ):
            return True
    return False


def _are_parallel_groups(check: ComparisonCheck, table: TableIndex) -> bool:
    """Detect "boys" against "girls", where the labels "Boys 6", "Girls 6", ... pair up in order."""
    left, right = (
        [set(get_match_keys(table.format_point(p))) for p in table.try_select_points(cells)]
        for cells in (check.left, check.right)
    )
    if len(left) != len(right) or len(left) < 2:
        return False
    differences = {frozenset(a ^ b) for a, b in zip(left, right, strict=True)}
    return len(differences) == 1 and left != right
