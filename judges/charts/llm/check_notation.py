"""Parse the notation in which an LLM writes checks, such as `at('Peru') > at('Chile')`.

The notation takes a third of the prompt tokens of the checks' JSON schema, and an invalid check
affects only its claim. It is parsed as Python and never executed. prompts/chart_checks.md defines
it for the model.
"""

import ast
from typing import Any, get_args

from judges.charts import checks
from judges.charts.checks import Bound, CellSelector, Check

_MAX_CHECK_CHARACTERS = 1_000
_BOUNDS: dict[type[ast.cmpop], Bound] = {
    ast.Eq: "equal",
    ast.Gt: "above",
    ast.Lt: "below",
    ast.NotEq: "unequal",
}
_OPERATIONS = get_args(checks.Operation)
_ENDS = get_args(checks.End)


def parse_check(text: str) -> Check | None:
    """Parse one check, or return None if `text` is not valid notation."""
    if len(text) > _MAX_CHECK_CHARACTERS:
        return None
    try:
        node = ast.parse(text.strip(), mode="eval").body
        return _parse_comparison(node) if isinstance(node, ast.Compare) else _parse_predicate(node)
    except (SyntaxError, ValueError, RecursionError):  # pydantic's errors are ValueErrors
        return None


def _parse_comparison(node: ast.Compare) -> Check:
    left, bound, right = _split_comparison(node)
    if isinstance(right, ast.Call):
        return checks.ComparisonCheck(
            left=_parse_selector(left), bound=bound, right=_parse_selector(right)
        )
    value = _parse_literal(right)
    match _split_call(left):
        case "calc", [expression]:
            return checks.ArithmeticCheck(
                expression=_parse_literal(expression),
                value=value,
                bound=bound,
                exact=bound == "equal",
            )
        case "count", [ast.Compare() as condition] if bound == "equal":
            cells, bound, limit = _split_comparison(condition)
            threshold = _parse_literal(limit)
            return checks.CountCheck(
                count=value, cells=_parse_selector(cells), bound=bound, threshold=threshold
            )
        case "count", [ast.Constant() as counted] if bound == "equal":
            return checks.CountCheck(count=value, of=_parse_literal(counted))
        case "count", [cells] if bound == "equal":
            return checks.CountCheck(count=value, cells=_parse_selector(cells))
        case "every", [cells]:
            return checks.ValueCheck(
                cells=_parse_selector(cells), value=value, bound=bound, every=True
            )
        case operation, [*operands] if operation in _OPERATIONS:
            parts = tuple(map(_parse_selector, operands))
            return checks.ComputedCheck(kind=operation, operands=parts, value=value, bound=bound)
    return checks.ValueCheck(cells=_parse_selector(left), value=value, bound=bound)


def _parse_predicate(node: ast.expr) -> Check:
    match _split_call(node):
        case "rank", [label, end, rank_node, *among] if len(among) < 2:
            return checks.RankCheck(
                label=_parse_literal(label),
                end=_parse_literal(end),
                rank=_parse_literal(rank_node),
                among=_parse_selector(among[0]) if among else CellSelector(),
            )
        case "trend" | "steady" as name, [cells, direction]:
            steady = name == "steady"
            return checks.TrendCheck(
                cells=_parse_selector(cells), direction=_parse_literal(direction), steady=steady
            )
        case "has", [label]:
            return checks.LabelCheck(label=_parse_literal(label))
    raise ValueError("not a check")


def _parse_selector(node: ast.expr) -> CellSelector:
    match _split_call(node):
        case "at", [*arguments]:
            return _create_selector([str(_parse_literal(argument)) for argument in arguments])
        case end, [inner, *rank_nodes] if end in _ENDS and len(rank_nodes) < 2:
            rank = _parse_literal(rank_nodes[0]) if rank_nodes else 1
            return CellSelector(**{**_parse_selector_fields(inner), "pick": end, "rank": rank})
        case operation, [inner] if operation in _OPERATIONS:
            return CellSelector(**{**_parse_selector_fields(inner), "combine": operation})
    raise ValueError("not cells")


def _parse_selector_fields(node: ast.expr) -> dict[str, Any]:
    if _split_call(node)[0] != "at":
        raise ValueError("cells are picked or combined only once")
    return dict(_parse_selector(node))


def _create_selector(arguments: list[str]) -> CellSelector:
    periods = [text for text in arguments if text.count("..") == 1 and "..." not in text]
    if len(periods) > 1:
        raise ValueError("two periods")
    start, _, end = "".join(periods).partition("..")
    labels = tuple(text for text in arguments if text not in periods)
    return CellSelector(labels=labels, start=start.strip() or None, end=end.strip() or None)


def _split_comparison(node: ast.Compare) -> tuple[ast.expr, Bound, ast.expr]:
    if len(node.ops) > 1 or type(node.ops[0]) not in _BOUNDS:
        raise ValueError("unsupported comparison operator")
    return node.left, _BOUNDS[type(node.ops[0])], node.comparators[0]


def _split_call(node: ast.expr) -> tuple[Any, list[ast.expr]]:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name) or node.keywords:
        raise ValueError("not a call")
    return node.func.id, node.args


def _parse_literal(node: ast.expr) -> Any:
    """Return the string or number in `node`. The check's model validates its type."""
    if not isinstance(node, ast.Constant | ast.UnaryOp):
        raise ValueError("not a literal")
    return ast.literal_eval(node)
