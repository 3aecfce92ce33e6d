"""Tag names that are not labels, and mark those in a label's position: "the value for Atlantis"."""

from itertools import pairwise

from judges.charts.parser.terms import (
    ENTITY_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_free_axes,
    has_role,
)
from judges.charts.text.label_matching import get_match_keys, is_geographic_name
from judges.charts.text.lexicon import PHRASE_TAGS, Role, Sense, Tag
from judges.charts.text.numbers import parse_number
from judges.charts.text.tokens import remove_possessive
from judges.charts.verification.table_index import TableIndex


def merge_names(terms: Terms, text: str, table: TableIndex) -> list[Term]:
    """Merge adjacent capitalised words that are neither labels nor phrases into name terms."""
    merged: list[Term] = []
    is_subject_of_has = len(terms) > 1 and terms[1].word == "has"
    for term in terms:
        name = merged[-1] if merged and merged[-1].role is Role.NAME else None
        if not name and not term.text[0].isupper():
            merged.append(term)
            continue
        is_capitalized = term.role in (Role.FILLER, Role.WORD) and term.text[0].isupper()
        is_prefix = is_capitalized and not table.label_index.shared_keys.isdisjoint(
            get_match_keys(term.word)
        )
        is_other = (
            term.role is Role.QUANTIFIER
            and term.text in ("Other", "Others")
            and (term.previous_word not in ("", ":") or is_subject_of_has)
        )
        is_name = is_prefix or is_other or (is_capitalized and term.role is Role.WORD)
        if name and name.end + 1 == term.start:
            follows_prefix = name.sense is Sense.LABEL_PREFIX
            if is_name or (follows_prefix and len(term.text) <= 2 and term.text.isalnum()):
                name.text, name.end = text[name.start : term.end], term.end
                name.sense = Sense.LABEL_LIKE if follows_prefix else name.sense
                continue
        if is_name:
            sense = Sense.NONE if merged else Sense.SENTENCE_START
            term.role, term.sense = Role.NAME, Sense.LABEL_PREFIX if is_prefix else sense
        merged.append(term)
    for term in filter_by_role(merged, Role.NAME):
        term.text = remove_possessive(term.text)
        if term.sense is Sense.LABEL_PREFIX or set(get_match_keys(term.text)) <= table.topic_keys:
            term.role, term.sense, term.numeral = PHRASE_TAGS.get(term.word, Tag(Role.WORD))
    return merged


def mark_unknown_entities(terms: Terms, table: TableIndex) -> None:
    """Give `Sense.UNKNOWN_ENTITY` to the names and years that are in a label's position.

    If the chart has no title, an unknown name may be its subject, so none is marked.
    """
    if not table.evidence.title:
        return
    terms = [term for term in terms if term.word not in ('"', "the", ")")]
    _retag_year_as_value(terms)
    references = _find_cell_references(terms, table)
    operands = _find_operands(terms, references, table)
    for reference in references:
        if _needs_label(terms[reference], table) and (
            reference in operands or _is_given_value(terms, reference)
        ):
            for term in filter_by_role(terms[reference], Role.NAME, Role.YEAR, Role.NUMBER):
                term.role = Role.YEAR if term.role is Role.YEAR else Role.NAME
                term.sense, term.number = Sense.UNKNOWN_ENTITY, None


def _retag_year_as_value(terms: Terms) -> None:
    """Retag the 2019 of "the value for Peru is 2019" and of "the chart shows 2019 for Peru"."""
    first_words = [term.word for term in terms[:4]]
    if first_words[:2] == ["value", "for"] and terms[-2].previous_word == "is":
        term = terms[-2]
    elif first_words[:2] == ["chart", "shows"] and first_words[3:] == ["for"]:
        term = terms[2]
    else:
        return
    if term.text.isdecimal() and len(term.text) == 4:
        term.role, term.number, term.labels = Role.NUMBER, parse_number(term.text), frozenset()


def _find_cell_references(terms: Terms, table: TableIndex) -> list[slice]:
    """Return the index range of each "Peru", "Peru (Exports)" or "Exports in 2019"."""
    references: list[slice] = []
    for index, term in enumerate(terms):
        if term.role not in ENTITY_ROLES and not _is_number_used_as_label(terms, index, table):
            continue
        gap = index - references[-1].stop if references else -1
        continues = (gap == 1 and term.previous_word in ("(", "in")) or (
            gap == 0 and _is_compound_name(terms[index - 1], term, table)
        )
        start = references.pop().start if continues else index
        references.append(slice(start, index + 1))
    return references


def _is_number_used_as_label(terms: Terms, index: int, table: TableIndex) -> bool:
    """Detect a number such as 3019 on a chart of years, or the 45 of "the value for 45 is"."""
    term = terms[index]
    if term.role is not Role.NUMBER or not term.text.isdecimal():
        return False
    neighbors = [t.word for t in terms[max(0, index - 2) : index + 2] if t is not term]
    resembles_year = len(term.text) == 4 and bool(table.time_order) and table.max_magnitude < 500
    return resembles_year or neighbors == ["value", "for", "is"]


def _is_compound_name(label: Term, name: Term, table: TableIndex) -> bool:
    """Detect a name such as "Shoe Boxes", which does not refer to the label "Shoes"."""
    is_singular = any(table.axes[axis][index] == f"{label.text}s" for axis, index in label.labels)
    return is_singular and name.role is Role.NAME and label.end + 1 == name.start


def _needs_label(reference: Terms, table: TableIndex) -> bool:
    """Return whether the unknown words replace a label, and are not a remark on a complete cell."""
    has_series_name = len(reference) == 3 and any(
        term.previous_word == "(" and term.text.istitle() and not is_geographic_name(term.text)
        for term in reference[1:]
    )
    return (
        bool(get_free_axes(reference, table))
        or has_series_name
        or any(_is_compound_name(*pair, table) for pair in pairwise(reference))
    )


def _is_given_value(terms: Terms, reference: slice) -> bool:
    """Detect the X of "the value for X", "45 for X" and "X has the highest"."""
    before, after = terms[max(0, reference.start - 2) : reference.start], terms[reference.stop :]
    if len(before) == 2 and before[1].word == "for":
        return before[0].word in ("value", "values") or before[0].role is Role.NUMBER
    return (
        not before
        and has_role(after[1:2], *EXTREME_ROLES, Role.ORDINAL)
        and after[0].word == "has"
        # In "Output has the highest value in 2019", the year is what is ranked.
        and all(label.previous_word == "for" for label in filter_by_role(after, Role.LABEL))
        and not has_role(terms, Role.NUMBER)
    )


def _find_operands(terms: Terms, references: list[slice], table: TableIndex) -> list[slice]:
    """Return the references in "the sum of X, Y and Z" and in "rose from X to Y"."""
    groups: list[list[slice]] = []
    for reference in references:
        gap = {t.word for t in terms[groups[-1][-1].stop : reference.start]} if groups else set()
        if gap and gap <= {",", "and", "to"}:
            groups[-1].append(reference)
        else:
            groups.append([reference])
    operands = []
    for group in groups:
        if len(group) < 2 or group[0].start < 2:
            continue
        before, heads = terms[: group[0].start], [terms[reference.start] for reference in group]
        is_operation = before[-1].word in ("of", "between") and before[-2].role is Role.OPERATION
        are_times = table.time_order and all(h.role in (Role.LABEL, Role.YEAR) for h in heads)
        is_change = before[-1].word == "from" and has_role(before, Role.TREND) and not are_times
        is_ranking = (
            before[-1].word in ("are", "were")
            and has_role(before, *EXTREME_ROLES)
            and has_role(heads, Role.LABEL)
            and not has_role(heads, Role.YEAR)
        )
        if is_operation or is_change or is_ranking:
            operands += group
    return operands
