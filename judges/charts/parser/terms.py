"""Terms: the labels, numbers and lexicon phrases of a sentence, and queries on term sequences."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from judges.charts.checks import CellSelector
from judges.charts.text.label_matching import Label
from judges.charts.text.lexicon import Role, Sense
from judges.charts.text.numbers import Number
from judges.charts.verification.results import Point
from judges.charts.verification.table_index import TableIndex

ENTITY_ROLES = (Role.LABEL, Role.YEAR, Role.NAME)
EXTREME_ROLES = (Role.HIGHEST, Role.LOWEST)
COMPARISON_ROLES = (Role.BOUND, Role.COMPARATIVE)
ASSERTION_ROLES = (Role.NUMBER, Role.TREND, Role.MULTIPLE, *EXTREME_ROLES, *COMPARISON_ROLES)
_get_word = attrgetter("word")

COPULAS = frozenset({"is", "was", "are", "were"})
COPULAS_AND_COLON = COPULAS | {":"}


@dataclass(slots=True, eq=False)
class Term:
    """A tagged span of a sentence. Terms compare by identity.

    Attributes:
        text: The span as written, or the label or number that it stands for.
        word: The span's tokens in lower case.
        numeral: The value of a number word, such as "3" for "third" or "0.5" for "half".
        previous_word: The preceding word, ignoring articles, quotes and hedges.
        hedge: The sense of a preceding hedge, such as `ABOVE` after "just over".
        depth: The number of enclosing parentheses.
        labels: The chart labels that the term refers to.
        shadowed_labels: The labels that the term spells, though it was tagged as a phrase.
    """

    role: Role
    sense: Sense
    text: str
    word: str
    start: int
    end: int
    numeral: str = ""
    previous_word: str = ""
    hedge: Sense = Sense.NONE
    depth: int = 0
    number: Number | None = None
    labels: frozenset[Label] = frozenset()
    shadowed_labels: frozenset[Label] = frozenset()
    calculation: "Calculation | None" = None

    @property
    def axis(self) -> int:
        """The axis of a label term."""
        return min(self.labels)[0]

    @property
    def amount(self) -> Number:
        """The `number` of a term that is known to have one."""
        assert self.number
        return self.number


@dataclass(frozen=True)
class Calculation:
    """Written arithmetic: its `inputs` with their adjacent labels, and the `steps` that it equates.

    `is_exact` is false if it has a hedge such as "about" or "≈".
    """

    inputs: list[tuple[Term, list[Term]]]
    steps: list[str]
    is_exact: bool = False


Terms = Sequence[Term]


def filter_by_role(terms: Iterable[Term], *roles: Role) -> list[Term]:
    """Return the terms that have one of `roles`."""
    return [term for term in terms if term.role in roles]


def has_role(terms: Iterable[Term], *roles: Role) -> bool:
    """Return whether any term has one of `roles`."""
    for term in terms:  # noqa: SIM110 - the parser's most frequent call, and faster as a loop
        if term.role in roles:
            return True
    return False


def has_sense(terms: Iterable[Term], role: Role, *senses: Sense) -> bool:
    """Return whether any term has `role` with one of `senses`."""
    return any(term.sense in senses for term in terms if term.role is role)


def has_word(terms: Iterable[Term], *words: str) -> bool:
    """Return whether any term is one of the lower-case `words`."""
    return not frozenset(words).isdisjoint(map(_get_word, terms))


def get_terms_before(term: Term, terms: Iterable[Term], *skipped: Role | str) -> list[Term]:
    """Return the terms that precede `term`, except those whose role or word is in `skipped`."""
    return _exclude_terms([t for t in terms if t.end <= term.start and t is not term], skipped)


def get_terms_after(term: Term, terms: Iterable[Term], *skipped: Role | str) -> list[Term]:
    """Return the terms that follow `term`, except those whose role or word is in `skipped`."""
    return _exclude_terms([t for t in terms if t.start >= term.end and t is not term], skipped)


def _exclude_terms(terms: list[Term], skipped: Sequence[Role | str]) -> list[Term]:
    if not skipped:
        return terms
    words = [item for item in skipped if not isinstance(item, Role)]  # a role equals its name
    roles = [item for item in skipped if isinstance(item, Role)]
    return [term for term in terms if term.role not in roles and term.word not in words]


def get_next_term(term: Term, terms: Iterable[Term]) -> Term:
    """Return the term after `term`, ignoring quotes, or `term` itself if it is the last."""
    return next((t for t in terms if t.start >= term.end and t.word != '"'), term)


def find_levels(terms: Terms) -> tuple[Term, Term] | None:
    """Return the two numbers of "from 5 to 9", or of "to 9 from 5", with the earlier one first."""
    numbers = filter_by_role(terms, Role.NUMBER)
    levels = [n for word in ("from", "to") for n in numbers if n.previous_word.endswith(word)]
    return (levels[0], levels[1]) if len(levels) == 2 else None


def get_axis_labels(terms: Iterable[Term], axis: int | None) -> list[Term]:
    """Return the first mention of each label of `axis`."""
    mentions: dict[frozenset[Label], Term] = {}
    for term in terms:
        if term.labels and term.role is Role.LABEL and term.axis == axis:
            mentions.setdefault(term.labels, term)
    return list(mentions.values())


def is_ambiguous_label(term: Term) -> bool:
    """Return whether a label is matched only by a common word: "agree", but not "Irving"."""
    return term.sense is Sense.PARTIAL_LABEL and (len(term.labels) > 1 or term.text.islower())


def is_unknown_superlative(term: Term) -> bool:
    """Return whether `term` is a predicate that the lexicon lacks, as in "A is the happiest"."""
    is_superlative = len(term.word) > 6 and term.word.endswith("est")
    return term.role is Role.WORD and is_superlative and term.previous_word in COPULAS


def get_unique_texts(terms: Iterable[Term]) -> tuple[str, ...]:
    """Return the texts of `terms` in order, without duplicates."""
    return tuple(dict.fromkeys(term.text for term in terms))


def create_selector(labels: Iterable[Term]) -> CellSelector:
    """Create a selector for the cells under `labels`."""
    return CellSelector(labels=get_unique_texts(labels))


def get_free_axes(terms: Terms, table: TableIndex) -> list[int]:
    """Return the axes that have several labels, none of which is among `terms`."""
    return [a for a in (0, 1) if len(table.axes[a]) > 1 and not get_axis_labels(terms, a)]


def is_under_label(point: Point, label: Term) -> bool:
    """Return whether the cell at `point` is in a row or column that the `label` term refers to."""
    return (label.axis, point[label.axis]) in label.labels
