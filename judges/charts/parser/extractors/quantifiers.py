"""Apply "only" and exclusions to the checks of a clause: "only A is above 40", "apart from B"."""

from collections.abc import Sequence
from itertools import takewhile

from judges.charts.checks import (
    CellSelector,
    Check,
    ComparisonCheck,
    ComputedCheck,
    CountCheck,
    LabelCheck,
    RankCheck,
    StoredCheck,
    TrendCheck,
    ValueCheck,
)
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.parser.resolution.bounds import INCLUSIVE_SENSES, OPPOSITE_BOUNDS
from judges.charts.parser.terms import (
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_next_term,
    get_terms_after,
    get_terms_before,
    get_unique_texts,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role
from judges.charts.verification.table_index import TableIndex


def asserts_uniqueness(only: Term, clause: Terms) -> bool:
    """Detect "the only country" and "only A", but not the emphasis in "only 5"."""
    following = get_terms_after(only, clause, Role.HEDGE, Role.FILLER, Role.LINK, '"')[:1]
    has_article = any(term.word == "the" and term.end + 1 == only.start for term in clause)
    is_before_label = has_role(following, Role.LABEL) and not has_role(
        get_terms_before(only, clause), Role.NUMBER
    )
    return only.previous_word != "not" and (has_article or is_before_label)


def extract_uniqueness(
    clause: Terms, checks: Sequence[StoredCheck | None], table: TableIndex
) -> Sequence[Candidate]:
    """Return the checks that no label but those of `checks` satisfies the predicate of `clause`."""
    only = next((t for t in clause if t.word == "only" and asserts_uniqueness(t, clause)), None)
    if not only:
        return []
    match [check for check in checks if not isinstance(check, LabelCheck)]:
        case [TrendCheck(direction="up" | "down", steady=False, local=False) as trend]:
            is_of_series = has_word(clause, "that", "which", "to") or bool(
                get_next_term(only, clause).labels
            )
            return _get_opposite_trends(trend, table) if is_of_series else []
        case [ComparisonCheck(bound="above" | "below") as comparison] if table.is_one_dimensional:
            points = table.try_select_points(comparison.right)
            count = len(table.try_select_points(comparison.left))
            thresholds = [table.get_cell_text(point) for point in points if len(points) == 1]
            return [
                CountCheck(count=count, bound=comparison.bound, threshold=t) for t in thresholds
            ]
        case [ComparisonCheck(bound="above" | "below") as comparison]:
            return _get_opposite_comparisons(comparison, table)
    return _get_threshold_count(only, clause, [c for c in checks if isinstance(c, ValueCheck)])


def _get_opposite_comparisons(check: ComparisonCheck, table: TableIndex) -> list[Candidate]:
    """Return a candidate that `check` fails under each label besides those that its sides share."""
    shared = [name for name in check.left.labels if name in check.right.labels]
    selected = {label for name in shared for label in table.try_resolve_label(name)}
    axes = {axis for axis, _ in selected}
    candidates: list[Candidate] = []
    for axis in axes if len(axes) == 1 else ():
        for index, name in enumerate(table.axes[axis]):
            left, right = (
                CellSelector(labels=(name, *(text for text in side.labels if text not in shared)))
                for side in (check.left, check.right)
            )
            opposite = ComparisonCheck(left=left, bound=OPPOSITE_BOUNDS[check.bound], right=right)
            if (axis, index) not in selected and not table.is_aggregate(axis, index):
                candidates.append(Alternatives([opposite], [opposite.replace(bound="equal")]))
    return candidates


def _get_opposite_trends(trend: TrendCheck, table: TableIndex) -> list[Check]:
    """Return a check that each series which `trend` does not select moves the other way."""
    axis = 1 - table.main_axis
    selected = {point[axis] for point in table.try_select_points(trend.cells)}
    direction = "up" if trend.direction == "down" else "down"
    return [
        trend.replace(cells=trend.cells.replace(labels=(name,)), direction=direction)
        for index, name in enumerate(table.axes[axis])
        if index not in selected and not table.is_aggregate(axis, index)
    ]


def _get_threshold_count(only: Term, clause: Terms, values: list[ValueCheck]) -> list[Check]:
    """Return a check that as many labels satisfy the one threshold of `values` as they name."""
    values = [check for check in values if check.bound != "equal"] or values
    if len({(check.value, check.bound) for check in values}) != 1:
        return []
    names = dict.fromkeys(name for check in values for name in check.cells.labels)
    labels = [term for term in filter_by_role(clause, Role.LABEL) if term.text in names]
    if (
        not labels
        or has_role(clause, Role.NEGATION)
        or has_sense(clause, Role.BOUND, *INCLUSIVE_SENSES)
    ):
        return []
    subject = next(
        (t for t in get_terms_after(only, clause, Role.FILLER)[:1] if t in labels),
        next((t for t in labels if t.previous_word not in CUES["before_scope"]), labels[0]),
    )
    subjects = get_axis_labels(labels, subject.axis)
    return [
        CountCheck(
            count=len(subjects),
            of="series" if subject.axis else "categories",
            cells=create_selector(get_axis_labels(labels, 1 - subject.axis)),
            bound=values[0].bound,
            threshold=values[0].value,
        )
    ]


def split_excluded_labels(clause: Terms) -> tuple[Terms, tuple[str, ...]]:
    """Return `clause` without its "apart from A and B", and the labels that this excludes."""
    start = next((i for i, t in enumerate(clause) if t.word in CUES["excluding"]), len(clause))
    listed = list(takewhile(_is_listed, clause[start + 1 :]))
    labels = [term for term in listed if term.labels]
    if has_word(listed, ",") and not has_word(listed, "and"):  # "apart from A, B is the highest"
        labels = labels[:1]
    if not labels:
        return clause, ()
    rest = [t for t in clause if not clause[start].start <= t.start <= labels[-1].start]
    return rest or clause, get_unique_texts(labels)


def exclude_labels(check: Candidate, labels: tuple[str, ...]) -> Candidate:
    """Return `check` without the cells under `labels`, or None if that has no meaning for it."""
    if not isinstance(check, Alternatives):
        return _exclude_from_check(check, labels)
    likely, possible = (
        list(filter(None, (_exclude_from_check(c, labels) for c in checks)))
        for checks in (check.likely, check.possible)
    )
    return Alternatives(likely, possible)


def _exclude_from_check(check: Check | None, labels: tuple[str, ...]) -> Check | None:
    match check:
        case RankCheck():
            return check.replace(among=check.among.replace(without=labels))
        case ValueCheck() | CountCheck() | TrendCheck():
            return check.replace(cells=check.cells.replace(without=labels))
        case ComputedCheck():
            return check.replace(operands=tuple(c.replace(without=labels) for c in check.operands))
    return None


def _is_listed(term: Term) -> bool:
    return bool(term.labels) or term.word in (",", "and", "the", "in", "for", '"')
