"""Extract a number that is computed from others, where the arithmetic is not written down."""

from collections.abc import Iterator, Sequence

from judges.charts.checks import (
    ArithmeticCheck,
    Bound,
    CellSelector,
    Check,
    ComputedCheck,
    ValueCheck,
)
from judges.charts.parser.candidates import Alternatives, Candidate, Extraction, NumberMention
from judges.charts.parser.disambiguation import find_supported, select_interpretation
from judges.charts.parser.extractors.computed_checks import (
    generate_computed_checks,
    get_full_period_checks,
    get_question_checks,
    has_unambiguous_operands,
)
from judges.charts.parser.extractors.implicit_arithmetic import (
    create_result_mention,
    find_exact_derivation,
    generate_derivations,
)
from judges.charts.parser.extractors.provenance import get_source_checks, trace_value
from judges.charts.parser.resolution.bounds import get_number_bound
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.references import get_labels_in_scope, identifies_one_cell
from judges.charts.parser.resolution.selections import find_explicit_cell_pair, find_extremes
from judges.charts.parser.terms import (
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_free_axes,
    get_terms_after,
    has_role,
    has_sense,
)
from judges.charts.text.lexicon import Role, Sense
from judges.charts.verification.numeric import BINARY_OPERATIONS


def extract_derived_value(
    number: Term,
    operations: list[Sense],
    bound: Bound,
    slot: Terms,
    clause: Terms,
    value_checks: Sequence[ValueCheck],
    state: DiscourseState,
) -> Extraction:
    """Return the candidates for a number that is the result of one of `operations`.

    The interpretations are tried in order: computed from the named cells, an earlier result,
    computed from earlier numbers, a cell's value (`value_checks`), and computed from other cells.
    """
    table, operation = state.table, operations[0]
    phrase = _get_operand_phrase(number, slot, clause)
    computed = list(generate_computed_checks(number, operations, phrase, state, bound))
    is_single = _is_single_operation(operations)
    unambiguous = [c for c in computed if is_single and has_unambiguous_operands(c, phrase, state)]
    if bound != "equal":
        return Extraction([_extract_bounded_result(number, operation, bound, unambiguous, state)])

    earlier = state.find_number_mention(number.amount)
    check: Check | None
    if (unambiguous or not earlier) and (check := find_supported(computed, table)):
        return _create_extraction(number, check, operation, [], phrase, state)

    # Correct arithmetic on the wrong cells does not make "the sum of A and B is 9" true.
    explicit = (
        [Alternatives(unambiguous)] if unambiguous and find_explicit_cell_pair(phrase) else []
    )
    if earlier and earlier.operation and earlier.number.digits * number.amount.digits >= 0:
        source_checks = get_source_checks(earlier.sources, phrase, state)
        return Extraction([earlier.check, *source_checks, *explicit], [earlier])
    if (state.is_copying or not unambiguous) and (
        derivation := find_exact_derivation(number, operations, state)
    ):
        result = _create_extraction(
            number, derivation.check, operation, derivation.inputs, phrase, state
        )
        return Extraction([*result.candidates, *explicit], result.mentions)

    is_series_gap = (
        has_sense(slot, Role.OPERATION, Sense.DIFFERENCE) and not table.is_one_dimensional
    )
    if not unambiguous and number.previous_word != "by" and not is_series_gap:
        # "The total" or "the growth" may be the value of a cell.
        any_cell = ValueCheck(cells=CellSelector(), value=number.text)
        fallback = [] if operation in BINARY_OPERATIONS else [any_cell]
        if check := find_supported(value_checks or fallback, table):
            mention = trace_value(number, check, state)
            return Extraction([check, *get_source_checks([mention], phrase, state)], [mention])

    unlikely: list[Check] = [
        *computed,
        *_reverse_operands(computed, phrase),
        *get_full_period_checks(number, operations, phrase, table),
        *(_get_year_span_checks(number, state) if Sense.DIFFERENCE in operations else ()),
    ]
    if check := find_supported(unlikely, table):
        return _create_extraction(number, check, operation, [], phrase, state)

    if (
        not unambiguous
        and is_single
        and not state.number_mentions
        and not has_role(phrase, Role.LABEL)
    ):
        unambiguous = get_question_checks(number, state, operations)
    if not unambiguous and (implicit := extract_implicit_result(number, slot, state)):
        return implicit
    check, inputs = _select_fallback_check(number, operations, unambiguous, value_checks, state)
    return _create_extraction(number, check, operation, inputs, (), state)


def extract_implicit_result(number: Term, slot: Terms, state: DiscourseState) -> Extraction | None:
    """Interpret `number` as the exact result of an operation that its slot does not name."""
    is_level = number.previous_word in ("to", "from") and has_role(slot, Role.TREND)
    if is_level or number.previous_word in ("→", "->") or identifies_one_cell(slot, state):
        return None
    context = [*state.sentence, *state.heading, *state.previous_sentence, *state.question]
    operations = [term.sense for term in filter_by_role(context, Role.OPERATION)]
    if has_role(context, Role.TREND, Role.COMPARATIVE):
        operations += [Sense.DIFFERENCE, Sense.CHANGE]
    if len(number.text.split()[0]) > 1 and not has_role(slot, Role.OPERATION):
        operations.append(Sense.SUM)
    operations = list(dict.fromkeys(operations))
    phrases: list[Terms]
    if labels := filter_by_role(get_labels_in_scope(slot, state), Role.LABEL):
        phrases = [[*labels, *state.focus[axis]] for axis in get_free_axes(labels, state.table)]
        phrases += [slot, labels]
    elif derivation := find_exact_derivation(number, operations, state):
        return _create_extraction(
            number, derivation.check, Sense.OTHER, derivation.inputs, slot, state
        )
    else:
        phrases = [state.sentence, state.previous_sentence, state.question]
    checks = (
        check
        for phrase in phrases
        for check in generate_computed_checks(number, operations, phrase, state)
    )
    check = find_supported(checks, state.table)
    return _create_extraction(number, check, Sense(check.kind), [], (), state) if check else None


def find_fraction_of_total(number: Term, slot: Terms, state: DiscourseState) -> Check | None:
    """Return the ratio check for "A is 40% of the total", on a chart of absolute values."""
    table, amount = state.table, number.number
    if (
        not amount
        or not amount.percent
        or table.is_percent
        or table.find_cells_by_value(amount.digits)
    ):
        return None
    labels = get_labels_in_scope(slot, state)
    is_change = has_role(slot, Role.TREND) and number.previous_word not in ("from", "to")
    if not labels or is_change or has_role(get_terms_after(number, slot), Role.COMPARATIVE):
        return None
    part = create_selector(labels).replace(combine="sum")
    totals = [create_selector(get_axis_labels(labels, a)).replace(combine="sum") for a in (1, 0)]
    checks = [
        ComputedCheck(
            kind="ratio",
            operands=(part, total),
            value=number.text,
            bound=get_number_bound(number, slot),
        )
        for total in totals
        if set(total.labels) != set(part.labels)
    ]
    if any(
        t.start > number.start and t.word in ("total", "whole", "pie", "all", "combined")
        for t in slot
    ):
        return select_interpretation(table, checks)
    is_plausible = amount.decimals or table.heading_scale or table.max_magnitude > 100
    return find_supported(checks, table) if is_plausible else None


def _get_operand_phrase(number: Term, slot: Terms, clause: Terms) -> Terms:
    """Return the terms that name the operands of `number`."""
    has_operands = has_role(slot, Role.LABEL) or find_extremes(slot)
    phrase = slot if has_role(slot, Role.OPERATION) and has_operands else clause
    if not number.depth:
        return phrase
    # In "C is less than the sum of A and B (31)", they are between "than" and the parenthesis.
    than = max((t.start for t in clause if t.word == "than" and t.start < number.start), default=-1)
    if than > 0:
        phrase = [term for term in clause if term.start > than]
    return [term for term in phrase if term.start <= number.start]


def _is_single_operation(operations: list[Sense]) -> bool:
    """Return whether `operations` is one checkable operation, or a change in either unit."""
    return operations == [Sense.DIFFERENCE, Sense.CHANGE] or (
        len(operations) == 1 and operations != [Sense.OTHER]
    )


def _extract_bounded_result(
    number: Term,
    operation: Sense,
    bound: Bound,
    unambiguous: list[ComputedCheck],
    state: DiscourseState,
) -> Candidate:
    """Return the candidate for a bound on a result, such as "the sum is above 50"."""
    if number.amount.digits == 0:  # "a change below 0" cannot be checked: differences are unsigned
        return None
    if unambiguous:
        return Alternatives(unambiguous[:1], unambiguous[1:])
    for mention in reversed(state.number_mentions):
        if mention.operation is operation:
            return ArithmeticCheck(expression=mention.text, value=number.text, bound=bound)
    return None


def _select_fallback_check(
    number: Term,
    operations: list[Sense],
    unambiguous: list[ComputedCheck],
    value_checks: Sequence[ValueCheck],
    state: DiscourseState,
) -> tuple[Check | None, Sequence[NumberMention]]:
    """Select the check, and its inputs, for a number that no interpretation matches exactly."""
    table, operation, mentions = state.table, operations[0], state.number_mentions
    is_binary = operation in BINARY_OPERATIONS
    if unambiguous:
        likely: list[Check] = [*unambiguous]
        if len(unambiguous[0].operands) == 1 and not is_binary:
            likely += value_checks[:1]
        return select_interpretation(table, likely), []
    if state.is_given(number):
        return None, []
    last = mentions[-1] if mentions else None
    if (
        last
        and last.operation in (*operations, Sense.OTHER)
        and isinstance(last.check, ArithmeticCheck)
    ):
        return ArithmeticCheck(expression=last.check.expression, value=number.text), []
    if not _is_single_operation(operations):
        return None, []
    if (
        operation in (Sense.SUM, Sense.MEAN)
        and value_checks
        and not has_role(state.sentence, Role.COLOR)
    ):
        return select_interpretation(table, value_checks), []
    # "A: 5, B: 3 (gap: 2)" is computed from the numbers of its sentence.
    preceding = [t.text for t in filter_by_role(state.get_preceding_terms(number), Role.NUMBER)]
    if len(preceding) == 2 and [mention.text for mention in mentions[-2:]] == preceding:
        mentions = mentions[-2:]
    value_count = len({mention.number.digits for mention in mentions if not mention.operation})
    has_other_results = any(mention.operation not in (None, operation) for mention in mentions)
    if has_other_results or value_count < 2 or (value_count > 2 and is_binary):
        return None, []
    derivations = list(generate_derivations(number, operations, state))[: len(operations) + 1]
    inputs_by_check = {derivation.check: derivation.inputs for derivation in derivations}
    check = select_interpretation(table, list(inputs_by_check))
    return check, inputs_by_check[check] if check else []


def _create_extraction(
    number: Term,
    check: Check | None,
    operation: Sense,
    inputs: Sequence[NumberMention],
    phrase: Terms,
    state: DiscourseState,
) -> Extraction:
    """Combine `check` with the checks of its `inputs` and of their description in `phrase`."""
    result = create_result_mention(number, check, operation, inputs)
    input_checks = [mention.check for mention in inputs if mention.check]
    return Extraction(
        [check, *input_checks, *get_source_checks(result.sources, phrase, state)], [result]
    )


def _reverse_operands(checks: list[ComputedCheck], phrase: Terms) -> Iterator[ComputedCheck]:
    """Yield the reversed checks for a phrase with no order, like "the ratio between A and B"."""
    prepositions = {label.previous_word for label in filter_by_role(phrase, Role.LABEL)}
    for check in checks:
        is_unordered = "to" not in prepositions or (
            check.kind == "ratio" and "from" in prepositions
        )
        if check.kind in ("ratio", "change") and is_unordered:
            yield check.replace(operands=check.operands[::-1])


def _get_year_span_checks(number: Term, state: DiscourseState) -> list[ArithmeticCheck]:
    """Interpret `number` as the difference between the two years in focus."""
    years = [label.text for label in state.focus[state.table.main_axis]]
    if len(years) != 2 or not all(map(str.isdecimal, years)):
        return []
    return [ArithmeticCheck(expression=" - ".join(years), value=number.text)]
