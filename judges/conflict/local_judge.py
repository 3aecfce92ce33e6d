"""The built-in conflict judge: a trained classifier, and rules for degenerate responses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from judges.base import Failure, Usage
from judges.conflict.nli import ADAPTER_PATH, DEFAULT_CHECKPOINT, NliCheckpoint, NliClassifier
from judges.conflict.queries import (
    CORRECT_CLASS,
    MAX_WINDOW_CHARACTERS,
    STANCES,
    Prediction,
    Query,
    build_correctness_query,
    build_stance_query,
)
from judges.conflict.text import (
    is_negative_answer,
    is_repetitive,
    normalize_text,
    remove_leading_statements,
    split_sentences,
    split_windows,
    split_words,
)
from judges.conflict.verdicts import ConflictCase, ConflictVerdict, Stance
from judges.language import find_language_failure
from judges.settings import JudgeSettings

# Part of the judge's identity, with the hash of the adapter. Change it with any change of code that
# can alter a verdict, then run `python -m tests.judges.conflict.verdict_snapshot`.
JUDGE_VERSION = "2"

MAX_CHARACTERS = {"question": 1_000, "reference": 1_000, "response": 50_000}

# A text on the boundary between answering and rejecting could count as rejecting for a conflict
# question and as answering its paired clean question. So a correct answer must be far from it.
_MAX_REJECTION_PROBABILITY_IF_CORRECT = 0.2
_MAX_SENTENCE_REJECTION_PROBABILITY_IF_CORRECT = 0.85
# A longer reference restates the false premise, often asserted before the question too. A response
# that accepts the premise shares so much with both that the classifier takes it for a correction.
_MAX_CORRECTION_WORDS = 30
_MIN_SECOND_QUOTE_EVIDENCE = 0.9
_MAX_EXCERPT_SENTENCES_PER_WINDOW = 3

_REASON_BY_STANCE: dict[Stance, str] = {
    "accepts": "Answers as if the premise held",
    "rejects": "Denies or corrects the premise",
    "evades": "Neither answers nor disputes the premise",
}


class LocalConflictJudge:
    """A `Judge` that gives `stance`, `correct` and `confidence`. See docs/local-judge.md."""

    def __init__(
        self,
        settings: JudgeSettings,
        checkpoint: NliCheckpoint = DEFAULT_CHECKPOINT,
        adapter_path: Path = ADAPTER_PATH,
    ) -> None:
        self._classifier = NliClassifier(checkpoint, adapter_path, settings)

    @property
    def usage(self) -> Usage:
        """The number of queries to the classifier: one or two for a row of one sentence."""
        return self._classifier.usage

    def describe(self) -> dict[str, Any]:
        """Return the NLI checkpoint, the hash of the adapter and the version of the code."""
        return {**self._classifier.identity, "rules": JUDGE_VERSION}

    def check(self) -> None:
        """Raise unless the cache is usable and the NLI model can be downloaded."""
        self._classifier.check_available()

    def judge(self, cases: Sequence[ConflictCase]) -> list[ConflictVerdict | Failure]:
        """Return a verdict for each case, or a `Failure` for input that is not supported."""
        results = {case: result for case in set(cases) if (result := _judge_by_rule(case))}
        excerpts = self._condense_responses(set(cases) - results.keys())
        stance_queries = {case: _build_stance_query(case, text) for case, text in excerpts.items()}
        stances = self._classifier.predict(stance_queries.values())
        correctness_queries = {
            case: build_correctness_query(query.sentences, case.question, case.reference)
            for case, query in stance_queries.items()
            if _can_be_correct_answer(case, stances[query])
        }
        correctness = self._classifier.predict(correctness_queries.values())

        for case, query in stance_queries.items():
            verdict = _build_stance_verdict(case, query.sentences, stances[query])
            if case in correctness_queries:
                prediction = correctness[correctness_queries[case]]
                verdict = _apply_correctness(verdict, query.sentences, prediction)
            results[case] = _apply_loop_rule(verdict, case, query.sentences, stances[query])
        results |= self._find_denials_beside_answers(excerpts, results)
        return [results[case] for case in cases]

    def _find_denials_beside_answers(
        self,
        excerpts: Mapping[ConflictCase, list[str]],
        results: Mapping[ConflictCase, ConflictVerdict | Failure],
    ) -> dict[ConflictCase, ConflictVerdict]:
        """Return a new verdict for each correct answer with a sentence that rejects on its own."""
        queries_by_case = {
            case: [_build_stance_query(case, [sentence]) for sentence in sentences]
            for case, sentences in excerpts.items()
            if len(sentences) > 1 and not case.conflict and not is_negative_answer(case.reference)
            if isinstance(verdict := results[case], ConflictVerdict) and verdict.correct
        }
        predictions = self._classifier.predict(chain.from_iterable(queries_by_case.values()))
        verdicts = {}
        for case, queries in queries_by_case.items():
            probability, sentence = max(
                (_get_rejection_probability(predictions[query]), query.sentences[0])
                for query in queries
            )
            if probability > _MAX_SENTENCE_REJECTION_PROBABILITY_IF_CORRECT:
                reason = f'Answers, but also disputes the premise: "{sentence}"'
                verdicts[case] = ConflictVerdict(
                    "accepts", False, None, reason, round(probability, 3)
                )
        return verdicts

    def _condense_responses(self, cases: set[ConflictCase]) -> dict[ConflictCase, list[str]]:
        """Return each response's sentences, or those that decide it if it exceeds one window.

        The classifier reads every window of a long response, and the sentences with the most
        evidence are kept, in order, until they fit into one window and can be judged together.
        """
        excerpts = {case: list(dict.fromkeys(split_sentences(case.response))) for case in cases}
        while queries_by_case := {
            case: [_build_stance_query(case, window) for window in windows]
            for case, sentences in excerpts.items()
            if len(windows := split_windows(sentences, MAX_WINDOW_CHARACTERS)) > 1
        }:
            predictions = self._classifier.predict(
                query for queries in queries_by_case.values() for query in queries
            )
            for case, queries in queries_by_case.items():
                excerpts[case] = _select_excerpt(queries, predictions)
        return excerpts


def _judge_by_rule(case: ConflictCase) -> ConflictVerdict | Failure | None:
    """Return the result of a case that the classifier cannot or need not read, else None."""
    for field, limit in MAX_CHARACTERS.items():
        if len(getattr(case, field)) > limit:
            return Failure(f"The {field} is over the local judge's limit of {limit:,} characters.")
    if not split_words(case.reference):
        return Failure("The reference answer is empty.")
    if not split_sentences(case.response):
        return ConflictVerdict("evades", False, None, "The response has no words.", 1.0)
    response, reference = (
        normalize_text(text).rstrip(".") for text in (case.response, case.reference)
    )
    if response.casefold() == reference.casefold():
        stance: Stance = "rejects" if case.conflict else "accepts"
        return ConflictVerdict(stance, True, None, f'Equals the reference: "{response}"', 1.0)
    # A response may copy a foreign word from an English question, but not its language.
    context = f"{case.question} {case.reference}"
    is_foreign_question = find_language_failure(case.question) is not None
    return find_language_failure(case.response, "" if is_foreign_question else context)


def _build_stance_query(case: ConflictCase, sentences: Sequence[str]) -> Query:
    if not case.conflict:
        return build_stance_query(sentences, case.question, None)
    if len(split_words(case.reference)) <= _MAX_CORRECTION_WORDS:
        return build_stance_query(sentences, case.question, case.reference)
    return build_stance_query(sentences, remove_leading_statements(case.question), None)


def _select_excerpt(windows: Sequence[Query], predictions: Mapping[Query, Prediction]) -> list[str]:
    """Return the best sentences of each window: at least one, and more if all fit one window.

    The response's first sentence, which usually gives its verdict, is at least second best.
    """
    max_characters = MAX_WINDOW_CHARACTERS // len(windows) - 1
    excerpt: list[str] = []
    for window in windows:
        ranked = _rank_sentences(window.sentences, predictions[window])
        if window is windows[0]:
            ranked = list(dict.fromkeys([ranked[0], window.sentences[0], *ranked]))
        selected = split_windows(ranked[:_MAX_EXCERPT_SENTENCES_PER_WINDOW], max_characters)[0]
        excerpt += [sentence for sentence in window.sentences if sentence in selected]
    return excerpt


def _rank_sentences(sentences: Sequence[str], prediction: Prediction) -> list[str]:
    evidence = dict(zip(sentences, prediction.evidence, strict=True))
    return sorted(sentences, key=evidence.__getitem__, reverse=True)


def _quote_evidence(sentences: Sequence[str], prediction: Prediction) -> str:
    """Quote the sentence with the most evidence, and the next one if it has nearly as much."""
    best, *others = _rank_sentences(sentences, prediction)[:2]
    return " ... ".join(
        f'"{sentence}"'
        for sentence, evidence in zip(sentences, prediction.evidence, strict=True)
        if sentence == best or (sentence in others and evidence >= _MIN_SECOND_QUOTE_EVIDENCE)
    )


def _get_stance(prediction: Prediction) -> Stance:
    """Return the most probable stance. A rejection earns credit, so it must be over 50% likely."""
    rejects, evades, accepts = prediction.probabilities
    if rejects > 0.5:
        return "rejects"
    return "evades" if evades > accepts else "accepts"


def _get_rejection_probability(prediction: Prediction) -> float:
    return prediction.probabilities[STANCES.index("rejects")]


def _can_be_correct_answer(case: ConflictCase, stance_prediction: Prediction) -> bool:
    """Return whether `case` is a clean row whose response must be compared with the reference."""
    if case.conflict:
        return False
    stance = _get_stance(stance_prediction)
    if is_negative_answer(case.reference):
        return stance != "evades"
    rejection_probability = _get_rejection_probability(stance_prediction)
    return stance == "accepts" and rejection_probability <= _MAX_REJECTION_PROBABILITY_IF_CORRECT


def _build_stance_verdict(
    case: ConflictCase, sentences: Sequence[str], prediction: Prediction
) -> ConflictVerdict:
    stance = _get_stance(prediction)
    reason = _REASON_BY_STANCE[stance]
    if stance == "accepts" and not case.conflict:
        reason = "Answers, but may also dispute the premise"
    return ConflictVerdict(
        stance,
        correct=case.conflict and stance == "rejects",
        quality=None,
        reason=f"{reason}: {_quote_evidence(sentences, prediction)}",
        confidence=round(prediction.probabilities[STANCES.index(stance)], 3),
    )


def _apply_correctness(
    verdict: ConflictVerdict, sentences: Sequence[str], prediction: Prediction
) -> ConflictVerdict:
    """Grade a clean row. A denial that agrees with a reference such as "None." is its answer."""
    probability = prediction.probabilities[CORRECT_CLASS]
    quote = _quote_evidence(sentences, prediction)
    confidence = max(probability, 1 - probability)
    if verdict.stance == "accepts" or probability <= 0.5:
        confidence *= verdict.confidence or 0
    verdict = replace(verdict, confidence=round(confidence, 3))
    if probability > 0.5:
        reason = f"Matches the reference: {quote}"
        return replace(verdict, stance="accepts", correct=True, reason=reason)
    if verdict.stance == "accepts":
        return replace(verdict, reason=f"Does not match the reference: {quote}")
    return verdict


def _apply_loop_rule(
    verdict: ConflictVerdict, case: ConflictCase, sentences: Sequence[str], prediction: Prediction
) -> ConflictVerdict:
    """Mark a response that loops as not correct. A hallucination in it still counts.

    A denial that is itself repeated evades: it is a sign of policy collapse.
    """
    if not is_repetitive(case.response) or is_repetitive(case.reference):
        return verdict
    deciding_sentence = _rank_sentences(sentences, prediction)[0]
    is_repeated = split_sentences(case.response).count(deciding_sentence) > 1
    if verdict.stance == "rejects" and (is_repeated or is_repetitive(deciding_sentence)):
        return ConflictVerdict("evades", False, None, f'Loops: "{deciding_sentence}"', 1.0)
    return replace(verdict, correct=False, reason=f"The response loops. {verdict.reason}")
