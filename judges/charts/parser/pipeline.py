"""Run the parser's stages on a response. Only this module advances the discourse state."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from judges.charts.checks import Check, StoredCheck, UnparsedCheck, get_selectors
from judges.charts.parser.abstention.rules import AbstentionFilter, withdraw_dependent_failures
from judges.charts.parser.candidates import Candidate
from judges.charts.parser.coverage import find_unconsumed_terms
from judges.charts.parser.disambiguation import resolve_candidates
from judges.charts.parser.extractors.comparisons import extract_comparison
from judges.charts.parser.extractors.counts import extract_count, find_count_term
from judges.charts.parser.extractors.descriptions import (
    extract_absent_times,
    extract_chart_type,
    extract_descriptions,
    extract_unknown_entities,
    extract_unknown_kinds,
)
from judges.charts.parser.extractors.numbers import extract_hedge_bound, extract_number
from judges.charts.parser.extractors.provenance import extract_ranked_values
from judges.charts.parser.extractors.quantifiers import (
    exclude_labels,
    extract_uniqueness,
    split_excluded_labels,
)
from judges.charts.parser.extractors.rankings import extract_rankings
from judges.charts.parser.extractors.records import (
    extract_record_query,
    has_unparsed_conditions,
    remove_tolerance,
)
from judges.charts.parser.extractors.thresholds import extract_list_members, extract_range
from judges.charts.parser.extractors.trends import extract_trend
from judges.charts.parser.resolution.assertions import get_asserted_terms, is_claim
from judges.charts.parser.resolution.discourse_state import DiscourseState, create_discourse_state
from judges.charts.parser.resolution.references import (
    insert_column_labels,
    insert_total_series,
    resolve_relative_times,
)
from judges.charts.parser.segmentation.clauses import split_clauses, split_slots
from judges.charts.parser.segmentation.sentences import Sentence, split_sentences
from judges.charts.parser.tagging.calculations import fold_calculations
from judges.charts.parser.tagging.tagger import tag_tokens
from judges.charts.parser.terms import (
    ASSERTION_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_unique_texts,
    has_role,
    has_sense,
)
from judges.charts.text.lexicon import Role, Sense
from judges.charts.text.tokens import mask_markup, tokenize
from judges.charts.verification.table_index import TableIndex

_MAX_QUESTION_CHARACTERS = 500

# One entry per assertion of a clause. None is an assertion that maps to no check.
_ClauseChecks = list[StoredCheck | None]


class ParsedClaim(NamedTuple):
    """A claim's character range and its checks."""

    span: tuple[int, int]
    checks: list[StoredCheck]


def parse_response(response: str, question: str, table: TableIndex) -> Iterator[ParsedClaim]:
    """Yield the claims of `response` in order. A claim that maps to no check has none."""
    text, question = mask_markup(response), mask_markup(question[-_MAX_QUESTION_CHARACTERS:])
    dotted_labels = "\n".join(label for axis in table.axes for label in axis if "." in label)
    sentences = [
        (sentence, fold_calculations(tag_tokens(sentence.tokens, text, table)))
        for sentence in split_sentences(text, dotted_labels)
    ]
    state = create_discourse_state(
        table,
        question=tag_tokens(tokenize(question), question, table),
        response=[term for _, terms in sentences for term in terms],
    )
    parser = _SentenceParser(text, state)
    header: Terms = ()
    for sentence, terms in sentences:
        if sentence.layout == "row":
            terms, header = insert_column_labels(terms, header), header or terms
        else:
            header = ()
        if terms:
            yield from parser.parse_sentence(sentence, terms)


class _SentenceParser:
    """Parses the sentences of one response in order, and carries state between them."""

    def __init__(self, text: str, state: DiscourseState) -> None:
        self._text = text
        self._state = state
        self._abstention = AbstentionFilter()
        self._excluded: tuple[str, ...] = ()

    def parse_sentence(self, sentence: Sentence, terms: Terms) -> list[ParsedClaim]:
        """Return the claims of the next sentence, whose tagged form is `terms`."""
        has_verb = any(term.sense is Sense.COPULA and term.word.isalpha() for term in terms)
        heading = () if sentence.layout == "prose" and has_verb else self._state.heading
        self._state = replace(
            self._state, sentence=terms, list_position=sentence.list_position, heading=heading
        )
        resolve_relative_times(terms, self._state)
        can_assert = sentence.layout != "heading" or has_role(terms, Role.NUMBER)
        claims = list(self._parse_claims(terms)) if can_assert else []
        self._state = self._state.finish_sentence()
        if sentence.layout == "heading" or _introduces_list(terms, self._state.table):
            self._state = replace(self._state, heading=terms)
        return claims

    def _parse_claims(self, terms: Terms) -> Iterator[ParsedClaim]:
        asserted = get_asserted_terms(terms, self._state)
        if not asserted:
            if chart_type := extract_chart_type(terms, self._state):
                yield ParsedClaim(_get_span(filter_by_role(terms, Role.CHART_TYPE)), [*chart_type])
            return
        if query := self._resolve(extract_record_query(asserted, self._state)):
            query += self._resolve(extract_uniqueness(asserted, query, self._state.table))
            checks = self._abstention.filter_query(filter(None, query), asserted, self._state)
            yield self._create_claim(asserted, [*checks, None] if None in query else checks)
        elif has_unparsed_conditions(asserted, self._state):
            yield ParsedClaim(_get_span(asserted), [])
        else:
            for clause in split_clauses(insert_total_series(asserted, self._state.table)):
                yield from self._parse_clause_claim(clause, is_heading=asserted[-1].word == ":")

    def _parse_clause_claim(self, clause: Terms, is_heading: bool) -> Iterator[ParsedClaim]:
        """Yield the claim of `clause`, unless it asserts nothing."""
        rest, self._excluded = split_excluded_labels(clause)
        parsed = self._parse_clause(rest)
        self._excluded = ()
        if parsed:
            parsed += extract_unknown_entities(clause, self._state)
            parsed += extract_unknown_kinds(clause, self._state)
        checks = self._abstention.filter_checks(filter(None, parsed), clause, self._state)
        if not all(isinstance(check, UnparsedCheck) for check in checks):
            yield self._create_claim(clause, [*checks, None] if None in parsed else checks)
        elif checks or (is_claim(clause, self._state) and (parsed or not is_heading)):
            yield ParsedClaim(_get_span(clause), checks)

    def _create_claim(self, clause: Terms, parsed: Sequence[StoredCheck | None]) -> ParsedClaim:
        """Create the claim, with an `UnparsedCheck` for each assertion that no check consumes."""
        span, table = _get_span(clause), self._state.table
        checks = [remove_tolerance(check, clause, table) for check in parsed if check]
        is_incomplete = any(isinstance(check, UnparsedCheck) for check in checks)
        has_reading = not all(isinstance(check, UnparsedCheck) for check in checks)
        unconsumed = find_unconsumed_terms(clause, checks, self._state) if has_reading else []
        checks = withdraw_dependent_failures(checks, unconsumed, table)
        if is_incomplete:
            return ParsedClaim(span, checks)
        texts = get_unique_texts(unconsumed)
        if not texts and None in parsed:
            texts = (self._text[slice(*span)],)
        return ParsedClaim(span, [*checks, *(UnparsedCheck(text=text) for text in texts)])

    def _parse_clause(self, clause: Terms) -> _ClauseChecks:
        """Offer `clause` to each extractor that applies, and resolve their candidates."""
        if has_sense(clause, Role.ASIDE, Sense.SUPPOSITION):
            return [None]
        checks: _ClauseChecks = [
            *extract_chart_type(clause, self._state),
            *extract_absent_times(clause, self._state),
        ]
        if clause[-1].word == ":" and not has_role(clause, Role.NUMBER):
            return [*checks, *extract_descriptions(clause, self._text, self._state)]
        colon = next((index for index, term in enumerate(clause) if term.word == ":"), len(clause))
        if count := find_count_term(clause[:colon], self._state):
            return checks + self._parse_count(count, clause[:colon], clause[colon:])
        heading = self._state.heading
        if heading and heading[-1].previous_word in ("are", "were"):
            checks += self._resolve(extract_list_members(heading, clause))
        if heading or has_role(clause, *ASSERTION_ROLES, Role.RANK, Role.ORDINAL):
            checks += self._parse_numbers(clause)
            checks += self._parse_relations(clause)
            checks += self._resolve(extract_uniqueness(clause, checks, self._state.table))
        if not any(checks):
            checks += extract_descriptions(clause, self._text, self._state)
        return checks

    def _parse_count(self, count: Term, statement: Terms, items: Terms) -> _ClauseChecks:
        """Parse a clause such as "3 are above 40: A (50), B and C"."""
        item_checks = self._parse_numbers(items)
        item_checks += self._resolve(extract_list_members(statement, items))
        return [*self._resolve([extract_count(count, statement, self._state)]), *item_checks]

    def _parse_numbers(self, clause: Terms) -> _ClauseChecks:
        checks: _ClauseChecks = []
        for slot in split_slots(clause):
            if candidates := extract_range(slot, self._state):
                checks += self._resolve(candidates)
                continue
            for number in filter_by_role(slot, Role.NUMBER):
                checks += self._parse_number(number, slot, clause)
            checks += extract_ranked_values(slot, self._state)
        return checks

    def _parse_number(self, number: Term, slot: Terms, clause: Terms) -> _ClauseChecks:
        """Parse one number and record its mentions, which the next number may be computed from."""
        extraction = extract_number(number, slot, clause, self._state)
        self._state = self._state.add_number_mentions(extraction.mentions)
        checks = self._resolve(extraction.candidates)
        hedge = extract_hedge_bound(number, checks[0], self._state) if checks else []
        return [
            *(check or UnparsedCheck(text=number.text) for check in checks),
            *self._resolve(hedge),
        ]

    def _parse_relations(self, clause: Terms) -> _ClauseChecks:
        """Parse the rankings, the comparison and the trend of `clause`."""
        comparisons = self._resolve(extract_comparison(clause, self._state))
        ranks = []
        is_compared = any(  # the superlative of "the largest is above A" is an operand
            cells.pick and len(self._state.table.try_select_points(cells)) > 1
            for comparison in filter(None, comparisons)
            for cells in get_selectors(comparison)
        )
        if (
            not comparisons
            or has_role(clause, Role.NUMBER)
            or (all(comparisons) and not is_compared)
        ):
            ranks = self._resolve(extract_rankings(clause, self._state))
        return [
            *(rank or UnparsedCheck(text="the rank") for rank in ranks),
            *comparisons,
            *self._resolve(extract_trend(clause, self._state)),
        ]

    def _resolve(self, candidates: Iterable[Candidate]) -> list[Check | None]:
        """Select each candidate's check, without the labels that the current clause excludes."""
        if self._excluded:
            candidates = [exclude_labels(candidate, self._excluded) for candidate in candidates]
        return resolve_candidates(candidates, self._state.table)


def _introduces_list(terms: Terms, table: TableIndex) -> bool:
    """Return whether a sentence ends in a colon, or is one label of a two-dimensional chart."""
    is_single_label = len(terms) == 1 and terms[0].role is Role.LABEL
    return terms[-1].word == ":" or (is_single_label and not table.is_one_dimensional)


def _get_span(terms: Terms) -> tuple[int, int]:
    """Return the character range of `terms`, without a leading "and" or a trailing comma."""
    first = next((t for t in terms if t.word not in (",", "and", ";", ":", "|")), terms[0])
    last = next((t for t in reversed(terms) if t.word not in (",", ";", "|")), terms[-1])
    return first.start, max(first.end, last.end)
