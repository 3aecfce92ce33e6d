"""Extract the checks of a written calculation: the source of each input, and each step."""

from itertools import pairwise

from judges.charts.checks import ArithmeticCheck, CellSelector, Check, ValueCheck
from judges.charts.parser.candidates import Extraction, NumberMention
from judges.charts.parser.disambiguation import find_supported
from judges.charts.parser.extractors.implicit_arithmetic import (
    create_result_mention,
    find_exact_derivation,
)
from judges.charts.parser.extractors.provenance import (
    find_unused_cell_check,
    get_source_checks,
    trace_value,
    trace_value_in,
)
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import find_operations
from judges.charts.parser.tagging.calculations import PERCENT_OF
from judges.charts.parser.terms import (
    Calculation,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.text.numbers import parse_number

_MAX_SMALL_CONSTANT = 12


def is_written_arithmetic(number: Term, state: DiscourseState) -> bool:
    """Return whether `number` is a calculation ("58:24" of two cells), not notation ("2.4:1")."""
    if not number.calculation:
        return False
    if len(number.calculation.steps) > 1 or not set(number.text) & set(":/") or "(" in number.text:
        return True
    amounts = [operand.number for operand, _ in number.calculation.inputs if operand.number]
    return any(
        state.find_number_mention(amount) or state.table.find_cells_by_value(amount.digits)
        for amount in amounts
        if amount.digits > _MAX_SMALL_CONSTANT
    )


def extract_written_arithmetic(result: Term, phrase: Terms, state: DiscourseState) -> Extraction:
    """Return the checks of the calculation in `result`, which `phrase` describes."""
    calculation = result.calculation
    assert calculation
    inputs = _trace_inputs(calculation, phrase, state)
    step_checks = [
        _select_step_check(expression, value, calculation.is_exact, state)
        for expression, value in pairwise(calculation.steps)
    ]
    lone_expression = ArithmeticCheck(expression=calculation.steps[0], value=result.text)
    operations = find_operations(phrase, state) or find_operations(state.heading, state)
    mention = create_result_mention(
        result,
        check=step_checks[-1] if step_checks else lone_expression,
        operation=operations[0] if operations else Sense.OTHER,
        inputs=inputs,
    )
    return Extraction(
        candidates=[
            *(source.check for source in inputs if source.check),
            *step_checks,
            *get_source_checks(mention.sources, phrase, state),
        ],
        mentions=[*(source for source in inputs if source not in state.number_mentions), mention],
    )


def _trace_inputs(
    calculation: Calculation, phrase: Terms, state: DiscourseState
) -> list[NumberMention]:
    """Return a mention for each input of `calculation` that is not a constant."""
    expression, operands = calculation.steps[0], [operand for operand, _ in calculation.inputs]
    sources = {
        operand: source
        for operand, labels in calculation.inputs
        if not _is_used_too_often(operand, operands, expression, state)
        if (source := _find_source(operand, labels, expression, state))
    }
    traced = list(sources.values())
    return [
        sources.get(operand) or _trace_unknown_input(operand, traced, len(operands), phrase, state)
        for operand in operands
        if operand in sources or not _is_constant(operand, expression, len(operands), state)
    ]


def _select_step_check(expression: str, value: str, is_exact: bool, state: DiscourseState) -> Check:
    """Select the check of one step, allowing "4 + 6 / 2 = 5" and "the gap is 4 - 6 = 2"."""
    is_signed = is_exact and parse_number(value) is not None  # "2.4:1" may be an approximation
    literal = ArithmeticCheck(
        expression=expression, value=value, signed=is_signed, exact=True, approximate=not is_exact
    )
    possible = []
    dividend, operator, divisor = expression.rpartition(" / ")
    if operator and "(" not in expression and "+" in dividend:
        possible.append(literal.replace(expression=f"({dividend}) / {divisor}"))
    context = [*state.sentence, *state.heading]
    if (
        has_word(context, "|", *CUES["unsigned"])
        or has_role(context, Role.TREND)
        or has_sense(context, Role.OPERATION, Sense.DIFFERENCE)
    ):
        possible.append(literal.replace(signed=False))
    return find_supported([literal, *possible], state.table) or literal


def _is_used_too_often(
    operand: Term, operands: Terms, expression: str, state: DiscourseState
) -> bool:
    """Detect the second 64 of "64 - 64", if only one cell has that value."""
    if "*" in expression or ("/" in expression and "+" not in expression):
        return False
    if has_role([*state.sentence, *state.question], Role.MULTIPLE) or {"-", "/"} <= set(expression):
        return False
    use_count = sum(other.text == operand.text for other in operands[: operands.index(operand)])
    return 0 < len(state.table.find_cells_by_value(operand.amount.digits)) <= use_count


def _find_source(
    operand: Term, labels: Terms, expression: str, state: DiscourseState
) -> NumberMention | None:
    """Trace an input that has `labels`, was mentioned earlier, or is in the table."""
    amount = operand.amount
    earlier = state.find_number_mention(amount)
    is_printed = bool(state.table.find_cells_by_value(amount.digits))
    if has_sense(labels, Role.LABEL, Sense.FULL_LABEL) and not (earlier and earlier.operation):
        return trace_value_in(operand, create_selector(labels), state)
    if _is_mean_divisor(operand, expression):
        return None
    # A printed value that was given the wrong label earlier is traced to its real cell instead.
    if earlier and (earlier.points or earlier.operation or not is_printed):
        return earlier
    if operand.text.strip("%") in CUES["unit_factors"] and f"* {operand.text}" in expression:
        return None
    mention = trace_value_in(operand, CellSelector(), state)
    may_be_rounded = (
        amount.decimals or abs(amount.digits) > _MAX_SMALL_CONSTANT or not state.is_copying
    )
    return mention if mention.points and (may_be_rounded or is_printed) else None


def _remove_parentheses(expression: str) -> str:
    return expression.replace("(", "").replace(")", "")


def _is_mean_divisor(operand: Term, expression: str) -> bool:
    """Detect the 3 of "(a + b + c) / 3"."""
    is_divisor = _remove_parentheses(expression).endswith(f"/ {operand.text}")
    return is_divisor and operand.text == str(expression.count("+") + 1)


def _is_constant(operand: Term, expression: str, operand_count: int, state: DiscourseState) -> bool:
    """Detect a count to divide by, the 100 of a percentage, a year, or a number in the question."""
    text, digits, table = operand.text, operand.amount.digits, state.table
    if (
        PERCENT_OF in expression
        or state.is_given(operand)
        or text.strip("%") in CUES["unit_factors"]
        or (len(text) == 4 and text in table.label_index.keys)
        or (f"- {text}" in expression and table.find_cells_by_value(-digits))  # a negative cell
    ):
        return True
    flattened = _remove_parentheses(expression)
    is_factor = any(part in flattened for part in (f"/ {text}", f"* {text}", f"{text} *"))
    is_count = text.isdecimal() and digits <= max(
        operand_count, len(table.values), _MAX_SMALL_CONSTANT
    )
    return is_factor and (is_count or digits == 0.5)


def _trace_unknown_input(
    operand: Term,
    traced: list[NumberMention],
    operand_count: int,
    phrase: Terms,
    state: DiscourseState,
) -> NumberMention:
    """Trace an input with no source as a subtotal, or else to the values that are not `traced`."""
    table, labels = state.table, filter_by_role(phrase, Role.LABEL)
    derivation = find_exact_derivation(operand, [Sense.SUM, Sense.DIFFERENCE], state)
    if derivation and not any(source in traced for source in derivation.inputs):
        return create_result_mention(operand, derivation.check, Sense.OTHER, derivation.inputs)
    used_digits = {source.number.digits for source in traced}
    if operand.amount.digits in used_digits:
        return trace_value(
            operand, _find_duplicate_input_check(operand, traced, labels, state), state
        )
    totals = (
        ValueCheck(cells=create_selector(scope).replace(combine="sum"), value=operand.text)
        for scope in (labels, [], *state.focus, state.focused_labels)
    )
    if total := find_supported(totals, table):
        return create_result_mention(operand, total, Sense.SUM)
    if state.is_copying and len(table.values) == len(table.numbers):
        for mention in reversed(state.number_mentions[-operand_count:]):
            check = mention.check
            if check and mention.number.digits not in used_digits and _has_specific_source(check):
                return trace_value(operand, check.replace(value=operand.text), state)
    if unused := find_unused_cell_check(operand, traced, state):
        return trace_value(operand, unused, state)
    scope = labels or (state.focused_labels if state.is_copying else [])
    return trace_value_in(operand, create_selector(scope), state)


def _has_specific_source(check: Check) -> bool:
    return isinstance(check, ArithmeticCheck) or (
        isinstance(check, ValueCheck) and check.cells != CellSelector()
    )


def _find_duplicate_input_check(
    operand: Term, traced: list[NumberMention], labels: Terms, state: DiscourseState
) -> Check | None:
    """Check an input that is used once too often against the cell that it displaced."""
    used_points = {point for source in traced for point in source.points}
    points = state.table.select_points(create_selector(labels or state.focused_labels))
    unused = [point for point in points if point not in used_points]
    if len(unused) == 1:
        return ValueCheck(cells=state.table.create_point_selector(unused[0]), value=operand.text)
    return find_unused_cell_check(operand, traced, state)
