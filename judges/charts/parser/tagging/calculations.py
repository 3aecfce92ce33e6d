"""Find written calculations, and fold each into one number term for its result."""

from typing import NamedTuple

from judges.charts.parser.terms import Calculation, Term, Terms, filter_by_role, has_word
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.arithmetic import evaluate_expression, parse_stated_number

PERCENT_OF = "* 0.01 *"

_OPERATORS = {sign: sign for sign in "+-*/^"} | {"plus": "+", "minus": "-", "divided by": "/"}
_OPERATORS |= {"x": "*", "times": "*", "multiplied by": "*", "and over": "+"}
_MAX_UNIT_TERMS = 4
_MAX_PARENTHETICAL_TERMS = 12
_UNIT_ROLES = (Role.WORD, Role.NAME, Role.UNIT, Role.TIME, Role.LABEL, Role.COUNTED)
_VERBAL_TEMPLATES = {
    **dict.fromkeys(["sum", "total", "adding", "add", "summing"], "{total}"),
    **dict.fromkeys(["average", "mean", "averaging"], "({total}) / {count}"),
    **dict.fromkeys(["subtracting", "subtract"], "{1} - {0}"),
    **dict.fromkeys(["dividing", "divide"], "{0} / {1}"),
    "difference": "{0} - {1}",
}


class _Expression(NamedTuple):
    """An expression's text, its numbers with their adjacent labels, and its end index."""

    text: str
    inputs: list[tuple[Term, list[Term]]]
    end: int


def fold_calculations(terms: list[Term]) -> list[Term]:
    """Return `terms` with each calculation replaced by one term that has a `calculation`."""
    folded: list[Term] = []
    index = 0
    while index < len(terms):
        match = None
        if terms[index].number or terms[index].word == "(":
            match = _parse_equation(terms, index, _parse_expression(terms, index))
        elif terms[index].word in _VERBAL_TEMPLATES:
            match = _parse_equation(terms, index, _parse_verbal_expression(terms, index))
        term, index = match or (terms[index], index + 1)
        folded.append(term)
    return folded


def _parse_equation(terms: Terms, start: int, first_step: _Expression) -> tuple[Term, int] | None:
    """Parse `a + b = c / 2 = d`, or a lone expression. Return its term and its end index."""
    expression, inputs, end = first_step
    if len(inputs) < 2 and not _equates_two_numbers(terms, start):
        return None
    steps = [expression]
    while (step_start := _skip_equals(terms, end)) is not None:
        step = _parse_expression(terms, step_start)
        if not step.inputs:
            break
        steps.append(step.text)
        end = step.end
    if len(steps) == 1 and PERCENT_OF in expression:
        return None
    if len(steps) == 1 and not any(sign in expression for sign in "+*/:("):
        is_spaced = inputs[0][0].end + 2 < inputs[1][0].start
        if not is_spaced or min(evaluate_expression(expression), default=0) <= 0:
            return None  # a range, such as "10-20%"
    number = parse_stated_number(steps[-1])
    if number is None:
        return None
    first, last = terms[start], terms[end - 1]
    is_hedged = any(t.role is Role.HEDGE or (t.word == "=" != t.text) for t in terms[start:end])
    result = Term(
        Role.NUMBER,
        Sense.NONE,
        text=steps[-1],
        word=steps[-1],
        start=first.start,
        end=last.end,
        previous_word=first.previous_word,
        depth=first.depth,
        number=number,
        calculation=Calculation(inputs, steps, is_exact=not is_hedged),
    )
    return result, end


def _equates_two_numbers(terms: Terms, start: int) -> bool:
    """Detect "19 = 33", but not "Bar 2 = 60" or "5% = 100,000"."""
    if len(terms) < start + 3:
        return False
    left, sign, right = terms[start : start + 3]
    if not (left.role is right.role is Role.NUMBER and left.number and right.number):
        return False
    return (
        sign.word == "="
        and (left.number.scale, left.number.percent) == (right.number.scale, right.number.percent)
        and left.previous_word in ("", "=", ":", "is")
        and left.text != "1"
    )


def _parse_expression(terms: Terms, start: int) -> _Expression:
    """Parse the longest expression with balanced parentheses at `start`."""
    parts: list[str] = []
    inputs: list[tuple[Term, list[Term]]] = []
    part_count, input_count, balanced_end = 0, 0, start
    index, depth = start, 0
    while index < len(terms):
        while index < len(terms) - 1 and terms[index].word == "(":
            parts.append("(")
            index, depth = index + 1, depth + 1
        operand = terms[index]
        is_digit_count = operand.role is Role.CARDINAL and operand.text.isdecimal()
        if operand.role is not Role.NUMBER and not is_digit_count:
            break
        parts.append(operand.text)
        end, index = index + 1, _skip_annotations(terms, index + 1)
        inputs.append((operand, filter_by_role(terms[end:index], Role.LABEL)))
        while depth and index < len(terms) and terms[index].word == ")":
            parts.append(")")
            end = index = index + 1
            depth -= 1
        if not depth:
            part_count, input_count, balanced_end = len(parts), len(inputs), end
        operator = _get_operator(terms, index)
        if not operator:
            break
        if operator == PERCENT_OF:
            parts[-1] = parts[-1].removesuffix("%")
        parts.append(operator)
        index += terms[index].role is not Role.NUMBER
    text = " ".join(parts[:part_count]).replace("( ", "(").replace(" )", ")").replace(" : ", ":")
    return _Expression(text, inputs[:input_count], balanced_end)


def _parse_verbal_expression(terms: Terms, start: int) -> _Expression:
    """Parse "subtracting 4 from 9" or "the sum of 2, 3 and 4" into a symbolic expression."""
    template = _VERBAL_TEMPLATES[terms[start].word]
    inputs: list[tuple[Term, list[Term]]] = []
    index = end = start + 1 + has_word(terms[start + 1 : start + 2], "of", "between")
    while index < len(terms) and terms[index].role is Role.NUMBER:
        end = _skip_annotations(terms, index + 1)
        inputs.append((terms[index], filter_by_role(terms[index + 1 : end], Role.LABEL)))
        index = end
        while index < len(terms) and terms[index].word in (",", "and", "from", "by", "to"):
            index += 1
        if index == end:
            break
    numbers = [number.text for number, _ in inputs]
    if len(numbers) < 2 or (len(numbers) > 2 and "{total}" not in template):
        return _Expression("", [], start)
    if terms[start].word == "difference":
        numbers.sort(key=evaluate_expression, reverse=True)
    text = template.format(*numbers, total=" + ".join(numbers), count=len(numbers))
    return _Expression(text, inputs, end)


def _get_operator(terms: Terms, index: int) -> str | None:
    if index + 1 >= len(terms):
        return None
    previous, term, following = terms[index - 1], terms[index], terms[index + 1]
    if term.word == ":" and term.start - previous.end == following.start - term.end:
        return ":"
    if term.word == "of" and previous.text.endswith("%") and following.role is Role.NUMBER:
        return PERCENT_OF
    return _OPERATORS.get(term.word)


def _skip_annotations(terms: Terms, index: int) -> int:
    """Return the index after the unit and the label in "3,155 soldiers (Union) + ..."."""
    limit = min(len(terms), index + _MAX_UNIT_TERMS)
    while (
        index < limit
        and terms[index].role in _UNIT_ROLES
        and terms[index].word not in _OPERATORS
        and terms[index].word not in CUES["equals"]
    ):
        index += 1
    if index < len(terms) and terms[index].word == "(":
        for closing in range(index + 1, min(len(terms), index + _MAX_PARENTHETICAL_TERMS)):
            if terms[closing].role is Role.NUMBER:
                break
            if terms[closing].word == ")":
                return closing + 1
    return index


def _skip_equals(terms: Terms, end: int) -> int | None:
    """Return the index after the "=" or ", which is about" that follows `end`, or None."""
    index = _skip_annotations(terms, end)
    index += has_word(terms[index : index + 1], ",", "|")
    index += has_word(terms[index : index + 1], "which")
    if index >= len(terms) or terms[index].word not in CUES["equals"]:
        return None
    index += 1
    while index < len(terms) and (
        terms[index].role is Role.HEDGE or terms[index].word in ("equal", "to", "us")
    ):
        index += 1
    return index
