"""Evaluate written calculations, and compare stated numbers with actual values."""

import ast
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from math import isfinite

from judges.charts.checks import ArithmeticCheck, Bound
from judges.charts.text.numbers import Number, format_number, parse_number, replace_digits
from judges.charts.text.tokens import mask_markup, tokenize
from judges.charts.verification.results import CheckResult, create_result

MAX_EXPRESSION_TOKENS = 200
_STEP_ROUNDING = 0.02
_MAX_INTEGER_ROUNDING = 0.05
BOUND_WORDS = {"equal": "", "above": "over ", "below": "under ", "unequal": "not "}

_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_PYTHON_OPERATORS = {sign: sign for sign in "+-*/()"} | {":": "/", "x": "*", "^": "**"}


def is_close(stated: float, actual: float, tolerance: float, rounding_error: float = 0.0) -> bool:
    """Return whether `stated` is within `tolerance` (relative) or `rounding_error` of `actual`."""
    return abs(stated - actual) <= max(tolerance * abs(actual), rounding_error) + 1e-9 * abs(actual)


def satisfies_bound(left: float, bound: Bound, right: float) -> bool:
    """Return whether `left` is `bound` relative to `right`, with no tolerance."""
    is_equal = is_close(left, right, 0)
    if bound in ("equal", "unequal"):
        return is_equal == (bound == "equal")
    return not is_equal and (left > right) == (bound == "above")


def compare_with_stated(
    stated: Number, bound: Bound, actual: float, factors: Iterable[float], tolerance: float
) -> tuple[bool, float]:
    """Return whether `actual` is `bound` relative to `stated`, and `actual` in the stated units.

    Each of `factors` is a possible conversion from the stated digits to the units of `actual`.
    """

    def get_distance(value: float) -> float:
        return abs(value - stated.digits) / (abs(value) + abs(stated.digits) or 1)

    values = [actual / factor for factor in factors]
    value = min(values, key=get_distance) if len(values) > 1 else values[0]
    if bound == "equal":
        return is_close(stated.digits, value, tolerance, stated.rounding_error), value
    return satisfies_bound(value, bound, stated.digits), value


@lru_cache(maxsize=4096)
def evaluate_expression(expression: str) -> tuple[float, ...]:
    """Return the results with units ignored, with scales applied, and with "%" applied too.

    Equivalent expressions are evaluated once. An invalid `expression` gives an empty tuple.
    """
    tokens = tokenize(mask_markup(expression))
    if len(tokens) > MAX_EXPRESSION_TOKENS or any(
        not token.number and token.word not in _PYTHON_OPERATORS for token in tokens
    ):
        return ()
    conversions: tuple[Callable[[Number], float], ...] = (
        lambda number: number.digits,
        lambda number: number.value,
        lambda number: number.value / (100 if number.percent else 1),
    )
    sources = dict.fromkeys(
        " ".join(repr(convert(t.number)) if t.number else _PYTHON_OPERATORS[t.word] for t in tokens)
        for convert in conversions
    )
    try:
        results = [_evaluate_node(ast.parse(source, mode="eval").body) for source in sources]
    except (SyntaxError, ArithmeticError, TypeError):
        return ()
    return tuple(result for result in results if isinstance(result, float) and isfinite(result))


def _evaluate_node(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(value) | float(value)):
            return float(value)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate_node(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate_node(left), _evaluate_node(right))
    raise SyntaxError("not arithmetic")


def parse_stated_number(text: str) -> Number | None:
    """Parse a number, or a fraction or ratio such as "3/4" or "2.4:1"."""
    number = parse_number(text)
    if number is None and (results := evaluate_expression(text)):
        return Number(results[0], decimals=2)
    return number


def check_arithmetic(check: ArithmeticCheck, tolerance: float) -> CheckResult:
    """Verify that a written calculation gives its stated result."""
    results, stated = evaluate_expression(check.expression), parse_stated_number(check.value)
    if not results or stated is None:
        return CheckResult("uncertain", f"cannot work out {check.expression} = {check.value}")
    if check.bound == "equal":
        factors = _get_unit_factors(stated, check.expression, results[0])
        if not check.signed and stated.digits > 0 > results[0]:  # an absolute difference
            results += (-results[0],)
    else:
        scaled = stated.scale > 1 and len(results) > 1  # as in "1.2 million is above 900 thousand"
        results, factors = (results[1:2], [stated.scale]) if scaled else (results[:1], [1.0])
    if check.exact:
        tolerance = _get_rounding_tolerance(check, stated)
    comparisons = [
        compare_with_stated(stated, check.bound, result, factors, tolerance) for result in results
    ]
    is_true, actual = max(comparisons, key=lambda comparison: comparison[0])
    prefix = f"says {BOUND_WORDS[check.bound]}{check.value}"
    if parse_number(check.expression):
        return create_result(is_true, f"{prefix}, the figure given is {check.expression}")
    correction = (
        (check.value, replace_digits(check.value, actual)) if check.bound == "equal" else None
    )
    return create_result(
        is_true,
        f"{prefix}, and {check.expression} is {format_number(actual)}",
        correction=correction,
    )


def _get_rounding_tolerance(check: ArithmeticCheck, stated: Number) -> float:
    """Return the relative error that rounding explains, beyond that of the last decimal.

    A step after a division may have rounded inputs, and an approximation may be rounded to tens.
    """
    if parse_number(check.value) is None:
        return _STEP_ROUNDING if "/" in check.expression else 0.0
    error = stated.get_trailing_zero_error(min_zero_count=1) if check.approximate else 0.0
    return min(error, _MAX_INTEGER_ROUNDING)


def _get_unit_factors(stated: Number, expression: str, result: float) -> list[float]:
    """Return possible conversions: a quotient as a percentage, or a table in implicit thousands."""
    factors = [1.0, stated.scale]
    if stated.percent and "/" in expression and abs(result) < 10:
        factors.append(0.01)
    elif "%" in expression and not stated.percent and abs(stated.digits) < 1:
        factors.append(100.0)
    return factors + [
        factor for factor in (1e-3, 1e-6) if is_close(stated.digits * factor, result, 0)
    ]
