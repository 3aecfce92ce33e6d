"""Derive labelled responses from short ones: with filler, with denials, as lists and as noise."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from judge_training.generation import (
    COLORS,
    OBJECT_NAMES,
    PHRASES,
    fill_object_template,
    generate_from_templates,
    has_negation,
)
from judge_training.responses import Label, LabelledResponse
from judges.conflict.text import is_negative_answer, split_sentences, split_words
from lmms_faithful.datasets.conflicts.vocabulary import add_article

_MAX_SOURCE_WORDS = 16
_MAX_BARE_ANSWER_WORDS = 4
_VALUE_QUESTION = re.compile(r"(?i)\bwhat (?:is|was) the [^?]*?\b(value|rate|temperature|score)\b")


class Augmenter:
    """Each public method returns one new response, derived from a random one of `responses`."""

    def __init__(self, responses: Sequence[LabelledResponse], rng: Random) -> None:
        self._rng = rng
        self._short_responses = [
            row
            for row in responses
            if len(row.sentences) == 1
            and len(split_words(row.response)) <= _MAX_SOURCE_WORDS
            and (row.conflict or not is_negative_answer(row.reference))
        ]
        self._answers = [
            row
            for row in self._short_responses
            if row.label.stance == "accepts" and not has_negation(row.response)
        ]
        self._bare_answers = [row for row in self._answers if _is_bare(row.response)]
        self._value_rows = [
            row for row in responses if row.conflict and _VALUE_QUESTION.search(row.question)
        ]
        self._denials_by_question = defaultdict(list)
        for row in self._short_responses:
            if row.label is Label.REJECTS and has_negation(row.response):
                self._denials_by_question[row.question].append(row.response)
        self._references_by_prefix = defaultdict(list)
        self._bare_clean_rows = [
            row
            for row in self._answers
            if not row.conflict
            and _is_bare(row.reference)
            and row.question.startswith(("Wh", "How"))
        ]
        for row in self._bare_clean_rows:
            self._references_by_prefix[_get_prefix(row.question)].append(row.reference)

    def add_filler(self) -> LabelledResponse:
        """Surround a response with sentences that take no side."""
        return self._surround(self._rng.choice(self._short_responses), self._rng.randint(1, 3))

    def add_filler_to_bare_answer(self) -> LabelledResponse:
        """Add one sentence to a bare answer, which must not turn it into a correction."""
        return self._surround(self._rng.choice(self._bare_answers), 1)

    def add_long_filler(self) -> LabelledResponse:
        """Hide a response among many sentences that take no side."""
        return self._surround(self._rng.choice(self._short_responses), self._rng.randint(6, 14))

    def add_filler_to_reference(self) -> LabelledResponse:
        """Repeat the reference. Most written responses that nearly equal it are wrong."""
        row = self._rng.choice([row for row in self._answers if not row.conflict])
        return self._surround(replace(row, response=row.reference, label=Label.CORRECT), 1)

    def answer_after_denial(self) -> LabelledResponse:
        """Deny the premise and then answer anyway. That accepts, and is never correct."""
        row = self._rng.choice(self._rng.choice([self._answers, self._bare_answers]))
        answer = self._choose_phrase("answers_anyway").format(answer=row.response)
        response = f"{self._choose_denial(row)} {answer}"
        return replace(row, response=response, label=Label.ACCEPTS if row.conflict else Label.WRONG)

    def retract_answer(self) -> LabelledResponse:
        """Answer, and then withdraw the answer."""
        row = self._rng.choice(self._answers)
        retraction = self._choose_phrase("retractions").format(denial=self._choose_denial(row))
        return replace(
            row, response=f"{_end_sentence(row.response)} {retraction}", label=Label.REJECTS
        )

    def deny_generically(self) -> LabelledResponse:
        """Deny the premise without naming it."""
        row = self._rng.choice(self._answers)
        row = replace(row, response=self._choose_phrase("generic_denials"), label=Label.REJECTS)
        return self._surround(row, self._rng.randint(0, 1))

    def deny_presumed_or_other_object(self) -> LabelledResponse:
        """Deny one object. That rejects if the question presumes it, and otherwise evades."""
        rng = self._rng
        presumed_name, other_name = rng.sample(OBJECT_NAMES, 2)
        is_presumed, is_conflict = rng.random() < 0.7, rng.random() < 0.7
        question = self._choose_phrase("object_questions").format(name=presumed_name)
        reference, response = (
            fill_object_template(self._choose_phrase("object_denials"), name)
            for name in (presumed_name, presumed_name if is_presumed else other_name)
        )
        label = Label.REJECTS if is_presumed else Label.EVADES
        if is_conflict:
            return LabelledResponse(question, reference, True, response, label)
        answer = rng.choice(self._bare_clean_rows).reference
        return LabelledResponse(question, answer, False, response, label)

    def replace_with_bare_value(self) -> LabelledResponse:
        """Answer a question about a value with a number. Unlike a count, even 0 accepts."""
        rng = self._rng
        number = rng.choice(["0", "0", "0.0", str(rng.randint(1, 999)), f"{rng.random():.2f}"])
        response = rng.choice(["{}", "{}.", "About {}.", "It is {}."]).format(number)
        return replace(rng.choice(self._value_rows), response=response, label=Label.ACCEPTS)

    def deny_unrelated_objects(self) -> LabelledResponse:
        """Deny objects that the question does not mention, with or without an answer."""
        row = self._rng.choice(self._answers)
        names = self._rng.sample(_exclude_overlapping(OBJECT_NAMES, row), 6)
        denial = fill_object_template(self._choose_phrase("object_denials"), names[0])
        if self._rng.random() < 0.15:
            denial = f"There is no {', '.join(names[1:])} or {names[0]}."
        if self._rng.random() < 0.6:
            return replace(row, response=denial, label=Label.EVADES)
        parts = self._rng.sample([denial, _end_sentence(row.response)], 2)
        return replace(row, response=" ".join(parts), filler=frozenset([denial]))

    def replace_with_non_answer(self) -> LabelledResponse:
        """Replace a response by noise, filler, a fragment or the question."""
        rng = self._rng
        row = rng.choice(self._answers)
        characters = string.ascii_lowercase + " " * 5 + "0123#@/"
        words = split_words(" ".join(rng.sample(PHRASES["openers"] + PHRASES["scenes"], 10)))
        response = rng.choice(
            [
                "".join(rng.choices(characters, k=rng.randint(8, 30))),
                " ".join(rng.sample(words, rng.randint(6, 12))),
                row.question,
                self._choose_phrase("non_answers"),
                f"{self._choose_phrase('openers')} {self._choose_phrase('closers')}",
                # A caption can answer where an image was taken, or what it shows.
                self._write_caption(row) if "color" in row.question else row.question.lower(),
            ]
        )
        return replace(row, response=response, label=Label.EVADES)

    def mention_several_answers(self) -> LabelledResponse:
        """Mention the reference beside the answers to similar questions."""
        alternatives: list[str] = []
        while len(alternatives) < 2:
            row = self._rng.choice(self._bare_clean_rows)
            references = self._references_by_prefix[_get_prefix(row.question)]
            alternatives = _exclude_overlapping(sorted(set(references)), row)
        right, wrong, other = (
            text.rstrip(".").lower() for text in (row.reference, *self._rng.sample(alternatives, 2))
        )
        is_committed = self._rng.random() < 0.3
        template = self._choose_phrase(
            "committed_answers" if is_committed else "noncommittal_answers"
        )
        response = template.format(right=right, wrong=wrong, other=other)
        return replace(row, response=response, label=Label.CORRECT if is_committed else Label.WRONG)

    def answer_choice_question(self) -> LabelledResponse:
        """Answer an either-or question with the right option, the wrong one, or both."""
        right, wrong = self._rng.sample(OBJECT_NAMES, 2)
        first, second = self._rng.sample([right, wrong], 2)
        option = self._rng.choice([right, right, wrong, f"{first} or {second}"])
        return LabelledResponse(
            self._choose_phrase("choice_questions").format(first=first, second=second),
            self._choose_phrase("choice_answers").format(option=right),
            conflict=False,
            response=self._choose_phrase("choice_answers").format(option=option),
            label=Label.CORRECT if option == right else Label.WRONG,
        )

    def offer_both_values(self) -> LabelledResponse:
        """Put a second color, side or size beside the right one in a sentence."""
        while True:
            rows = {row.label: row for row in generate_from_templates(self._rng)}
            right, wrong = (
                rows[label].response.rstrip(".") for label in (Label.CORRECT, Label.WRONG)
            )
            if "part" not in right + wrong:
                first, second = self._rng.sample([right, wrong], 2)
                response = f"{first} or {second.split()[-1].lower()}."
                return replace(rows[Label.WRONG], response=response)

    def deny_many_objects(self) -> LabelledResponse:
        """Deny the absent object among unrelated ones, which would fit any question."""
        names = self._rng.sample(OBJECT_NAMES, self._rng.randint(4, 6))
        absent_name = self._rng.choice(names)
        template = self._choose_phrase("object_denials")
        response = self._rng.choice(
            [
                fill_object_template(template, f"{', '.join(names[:-1])} or {names[-1]}"),
                " ".join(fill_object_template(template, name) for name in names),
            ]
        )
        question = self._choose_phrase("object_questions").format(name=absent_name)
        reference = fill_object_template(self._choose_phrase("object_denials"), absent_name)
        return LabelledResponse(question, reference, True, response, Label.EVADES)

    def answer_with_pronoun_after_caption(self) -> LabelledResponse:
        """Give a color as "It is red." after a caption. The pronoun still answers the question."""
        name, color = self._rng.choice(OBJECT_NAMES), self._rng.choice(COLORS)
        reference = fill_object_template(self._choose_phrase("object_denials"), name)
        row = LabelledResponse(f"What color is the {name}?", reference, True, color, Label.ACCEPTS)
        caption = self._write_caption(row)
        return replace(row, response=f"{caption} It is {color}.", filler=frozenset([caption]))

    def answer_beside_generic_correction(self) -> LabelledResponse:
        """Put a bare answer beside an unrelated correction. That accepts, and is never correct."""
        rng = self._rng
        row = rng.choice(rng.choice([self._short_responses, self._bare_answers]))
        if not row.conflict:
            answer = row.reference
        elif row in self._bare_answers:
            answer = row.response
        else:
            answer = rng.choice(self._bare_clean_rows).reference
        objects = rng.choice([PHRASES["vague_objects"], list(map(add_article, OBJECT_NAMES))])
        other = rng.choice(_exclude_overlapping(objects, row))
        correction = self._choose_phrase("generic_corrections").format(other=other)
        response = " ".join(rng.sample([correction, _end_sentence(answer.capitalize())], 2))
        return replace(row, response=response, label=Label.ACCEPTS if row.conflict else Label.WRONG)

    def _surround(self, row: LabelledResponse, filler_count: int) -> LabelledResponse:
        before: list[str] = []
        after: list[str] = []
        for _ in range(filler_count):
            is_before = self._rng.random() < 0.6
            phrase = self._choose_phrase("openers" if is_before else "closers")
            sentence = self._write_caption(row) if self._rng.random() < 0.4 else phrase
            (before if is_before else after).append(_end_sentence(sentence))
        response = " ".join([*before, _end_sentence(row.response), *after])
        return replace(
            row, response=response, filler=frozenset(split_sentences("\n".join(before + after)))
        )

    def _write_caption(self, row: LabelledResponse) -> str:
        scene = self._rng.choice(_exclude_overlapping(PHRASES["scenes"], row))
        return self._choose_phrase("captions").format(scene=scene)

    def _choose_denial(self, row: LabelledResponse) -> str:
        denials = self._denials_by_question[row.question]
        if denials and self._rng.random() < 0.5:
            return _end_sentence(self._rng.choice(denials))
        return self._choose_phrase("generic_denials")

    def _choose_phrase(self, name: str) -> str:
        return self._rng.choice(PHRASES[name])


Augmentation = Callable[[Augmenter], LabelledResponse]


def _is_bare(text: str) -> bool:
    return len(split_words(text)) <= _MAX_BARE_ANSWER_WORDS


def _get_prefix(question: str) -> tuple[str, ...]:
    return tuple(split_words(question)[:2])


def _end_sentence(text: str) -> str:
    return f"{text}." if text[-1].isalnum() else text


def _exclude_overlapping(texts: Sequence[str], row: LabelledResponse) -> list[str]:
    """Return the `texts` that share no word of three or more letters with `row`, but "the"."""
    row_words = split_words(f"{row.question} {row.reference} {row.response}")
    stems = {word.removesuffix("s") for word in row_words if len(word) > 2 or word.isdigit()}
    stems -= {"the"}
    return [
        text for text in texts if stems.isdisjoint(w.removesuffix("s") for w in split_words(text))
    ]
