"""Resolve the labels that a phrase refers to without naming them, and those that do not exist."""

from dataclasses import replace

from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    get_free_axes,
    get_next_term,
    get_terms_after,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.label_matching import Label, is_geographic_name
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.table_index import TableIndex

_MAX_SAMPLED_LABELS = 20


def get_labels_in_scope(phrase: Terms, state: DiscourseState) -> list[Term]:
    """Return the labels that `phrase` names or implies, including any that the chart lacks."""
    return [
        *filter_by_role(phrase, Role.LABEL),
        *get_implied_labels(phrase, 0, state),
        *get_implied_labels(phrase, 1, state),
        *get_absent_labels(phrase, state),
    ]


def get_implied_labels(phrase: Terms, axis: int, state: DiscourseState) -> list[Term]:
    """Return the labels of `axis` that `phrase` omits but unambiguously refers to."""
    sentence, is_time_axis = state.sentence, axis == state.table.time_axis
    if (
        not phrase
        or len(state.table.axes[axis]) == 1
        or get_axis_labels(phrase, axis)
        or (is_time_axis and has_role(phrase, Role.YEAR))
    ):
        return []
    earlier = get_axis_labels(state.get_preceding_terms(phrase[0]), axis)
    in_sentence = get_axis_labels(sentence, axis)
    if is_time_axis and has_sense(phrase, Role.MANNER, Sense.PARTIAL):
        return []  # "two years later, it was 5"
    if is_time_axis and has_role(sentence, Role.TREND) and not earlier and in_sentence:
        return []  # "it rose to 5 before falling in 2020"
    if get_axis_labels(phrase, 1 - axis):
        if len(in_sentence) > 1:  # "In 2019, A had 5 and B 6; in 2020, ..."
            return [label for label in earlier[-1:] if _sets_scope(label, sentence)]
        has_extreme = has_role(phrase, *EXTREME_ROLES)
        if in_sentence and has_extreme and not _sets_scope(in_sentence[0], sentence):
            return []
        if len(labels := in_sentence or get_axis_labels(state.heading, axis)) == 1:
            return labels
    if has_role(phrase, Role.OPERATION) and has_word(phrase, "their", "these"):
        return earlier or get_axis_labels(state.previous_sentence, axis)  # "and their sum is 9"
    if len(filter_by_role(sentence, Role.NUMBER)) > 2 and has_sense(
        sentence, Role.LINK, Sense.RESPECTIVELY
    ):
        return []
    is_relative_clause = (
        has_sense(phrase, Role.LINK, Sense.RELATIVE)
        and not has_sense(phrase, Role.LINK, Sense.THAN)
        and not has_role(sentence, Role.OPERATION)
    )
    if axis == 0 and state.table.has_distinct_measures and len(in_sentence) == 1:
        return in_sentence  # "A had 10 attempts and 103 yards"
    if is_relative_clause or has_sense(phrase, Role.PRONOUN, Sense.ONE):
        antecedents = earlier[-1:] or get_axis_labels(state.previous_sentence, axis)
        return antecedents if len(antecedents) == 1 else []
    return []


def get_absent_labels(phrase: Terms, state: DiscourseState) -> list[Term]:
    """Return the years and names that `phrase` uses as labels, although the chart lacks them."""
    table = state.table
    unknown = [t for t in filter_by_role(phrase, Role.YEAR, Role.NAME) if not state.is_given(t)]
    if table.time_order:
        years = [
            year
            for year in filter_by_role(phrase, Role.YEAR)
            if not year.hedge and (year in unknown or table.time_axis == 0)
        ]
    else:
        years = [y for y in filter_by_role(unknown, Role.YEAR) if table.is_absent_label(y.text)]
    names = filter_by_role(unknown, Role.NAME)
    return years + [name for name in names if _is_used_as_label(name, phrase, state)]


def identifies_one_cell(phrase: Terms, state: DiscourseState) -> bool:
    """Return whether a number in `phrase` must be the value of one cell, or of an absent one."""
    labels = filter_by_role(get_labels_in_scope(phrase, state), Role.LABEL)
    axes = [axis for axis in (0, 1) if len(state.table.axes[axis]) > 1]
    is_unique = bool(labels) and all(len(get_axis_labels(labels, axis)) == 1 for axis in axes)
    is_absent = any(t.sense is Sense.UNKNOWN_ENTITY for t in get_absent_labels(phrase, state))
    return (is_unique or is_absent) and not has_role(state.heading, Role.OPERATION, Role.TREND)


def resolve_relative_times(terms: Terms, state: DiscourseState) -> None:
    """Retag "the previous year" and "started at", in place, as the labels that they refer to."""
    table = state.table
    if table.time_axis is None:
        return
    named_times = get_axis_labels(terms, table.time_axis)
    anchors = named_times or state.focus[table.time_axis]
    for term in filter_by_role(terms, Role.TIME):
        label = None
        if term.sense in (Sense.START, Sense.END):
            if not named_times and not has_role(terms, Role.YEAR):
                label = table.get_time_label(0 if term.sense is Sense.START else -1)
        elif term.sense in (Sense.PREVIOUS, Sense.NEXT) and len(anchors) == 1:
            step = 1 if term.sense is Sense.NEXT else -1
            label = table.get_adjacent_time(min(anchors[0].labels), step)
        if label and not term.word.startswith("year o"):  # "year on year" is not a specific year
            term.role, term.sense, term.text = Role.LABEL, Sense.FULL_LABEL, label
            term.labels = table.resolve_label(label)


def create_label_term(label: Label, anchor: Term, table: TableIndex) -> Term:
    """Create a term with no width at the end of `anchor`, for a label that the text omits."""
    text = table.axes[label[0]][label[1]]
    return Term(
        Role.LABEL,
        Sense.FULL_LABEL,
        text,
        text.casefold(),
        anchor.end,
        anchor.end,
        labels=frozenset([label]),
    )


def get_total_series(anchor: Term, table: TableIndex) -> Term | None:
    """Return a term for the "Total" series, which "medals" means beside gold, silver and bronze."""
    column = table.find_total(1)
    if column is None or not table.has_distinct_measures:
        return None
    return create_label_term((1, column), anchor, table)


def insert_total_series(terms: Terms, table: TableIndex) -> Terms:
    """Insert the "Total" series after the comparison or superlative of a sentence that has none."""
    anchor = next(
        iter(filter_by_role(terms, *COMPARISON_ROLES, *EXTREME_ROLES, Role.MULTIPLE)), None
    )
    if not anchor or get_axis_labels(terms, 1) or not (total := get_total_series(anchor, table)):
        return terms
    index = terms.index(anchor) + 1
    is_before_than = anchor.role is not Role.BOUND and not has_word(
        terms[index : index + 1], "than"
    )
    if anchor.role is Role.MULTIPLE or not is_before_than:
        return [
            replace(total, start=terms[0].start, end=terms[0].start, previous_word="in"),
            *terms,
        ]
    return [*terms[:index], total, *terms[index:]]


def insert_column_labels(row: Terms, header: Terms) -> list[Term]:
    """Insert the labels of a Markdown table's `header` before the numbers of their columns."""
    if not has_role(row, Role.NUMBER):
        return []
    header_cells, cells = _split_cells(header), _split_cells(row)
    if len(header_cells) != len(cells):
        return list(row)
    terms: list[Term] = []
    for header_cell, cell in zip(header_cells, cells, strict=True):
        if numbers := filter_by_role(cell, Role.NUMBER):
            if len(cells) > 2 and cell is cells[0] and numbers[0].text.isdecimal():
                continue  # a rank column
            inserted = filter_by_role(header_cell, Role.LABEL)
            if not inserted and has_role(header, Role.LABEL):
                inserted = filter_by_role(header_cell, Role.OPERATION)
            start = numbers[0].start
            terms += [replace(t, start=start, end=start, previous_word="|") for t in inserted]
        terms += cell
    return terms


def _split_cells(row: Terms) -> list[list[Term]]:
    """Split a Markdown table row after each "|"."""
    cells: list[list[Term]] = [[]]
    for term in row:
        cells[-1].append(term)
        if term.word == "|":
            cells.append([])
    return [cell for cell in cells if cell]


def _is_used_as_label(name: Term, phrase: Terms, state: DiscourseState) -> bool:
    table = state.table
    axes = [axis for axis in get_free_axes(phrase, table) if axis != table.time_axis]
    labels = (label for axis in axes for label in table.axes[axis][:_MAX_SAMPLED_LABELS])
    if name.sense is Sense.UNKNOWN_ENTITY or (
        is_geographic_name(name.text) and any(map(is_geographic_name, labels))
    ):
        return True
    if name.sense is Sense.LABEL_LIKE:
        return bool(axes)
    if 0 not in axes:
        return False
    following = get_next_term(name, phrase).word
    if following == "(" and not has_role(get_terms_after(name, phrase), Role.NUMBER, Role.LABEL):
        following = ""  # "the World Health Organization (WHO)"
    if name.sense is not Sense.SENTENCE_START:
        return following in ("(", "has", "had") or name.previous_word in (
            "is",
            "was",
            "for",
            "followed by",
        )
    is_in_list = bool(state.heading and get_axis_labels(state.previous_sentence, 0))
    return (
        (following == "(" and not state.is_copying)
        or (following in (":", "(") and is_in_list)
        or following in CUES["after_name"]
        or (following == "had" and name.word[-1] != "s")
    )


def _sets_scope(label: Term, sentence: Terms) -> bool:
    """Return whether `label` applies to the text after it, as in "In 2019, ..." or "2019: ..."."""
    following = get_next_term(label, sentence).word
    return following == ":" or (following == "," and label.previous_word in ("in", "for"))
