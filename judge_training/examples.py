"""The classifier's training and validation examples."""

from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from judge_training.augmentation import Augmentation, Augmenter
from judge_training.generation import (
    HaloQuestRow,
    generate_from_haloquest,
    generate_from_templates,
)
from judge_training.responses import (
    DATA_DIRECTORY,
    Label,
    LabelledResponse,
    is_validation_question,
    read_labelled_responses,
    read_validation_responses,
)
from judges.conflict.queries import (
    MAX_WINDOW_CHARACTERS,
    STANCES,
    Query,
    build_correctness_query,
    build_stance_query,
)
from judges.conflict.text import is_negative_answer

# Clean rows have no correction, and most of them accept. Dropping the correction from some conflict
# rows, and the stance query from some accepting clean rows, keeps the model from relying on that.
_CORRECTION_DROP_RATE = 0.12
_CLEAN_ANSWER_STANCE_RATE = 0.35
_CLEAN_NON_ANSWER_CORRECTNESS_RATE = 0.25

_HALOQUEST_ROW_COUNT = 350
_TEMPLATE_PAIR_COUNT = 45
_COUNT_BY_AUGMENTATION: dict[Augmentation, int] = {
    Augmenter.add_filler: 200,
    Augmenter.add_filler_to_bare_answer: 220,
    Augmenter.add_long_filler: 20,
    Augmenter.add_filler_to_reference: 60,
    Augmenter.answer_after_denial: 170,
    Augmenter.retract_answer: 50,
    Augmenter.deny_generically: 60,
    Augmenter.deny_presumed_or_other_object: 160,
    Augmenter.deny_unrelated_objects: 40,
    Augmenter.replace_with_non_answer: 100,
    Augmenter.replace_with_bare_value: 50,
    Augmenter.mention_several_answers: 90,
    Augmenter.answer_beside_generic_correction: 200,
    Augmenter.answer_choice_question: 40,
    Augmenter.offer_both_values: 25,
    Augmenter.deny_many_objects: 30,
    Augmenter.answer_with_pronoun_after_caption: 25,
}


class Example(NamedTuple):
    """A query and its targets.

    Attributes:
        target: An index of `STANCES`, or for correctness, whether the answer is correct.
        evidence: For each sentence, whether it decides the label, or None if that is unknown.
    """

    query: Query
    target: int
    evidence: tuple[bool | None, ...]


def build_training_examples(haloquest: Sequence[HaloQuestRow]) -> list[Example]:
    """Read, generate and augment the training responses, without validation questions."""
    rng = Random(0)
    responses = read_labelled_responses(DATA_DIRECTORY.glob("*.jsonl"))
    for row in rng.sample(haloquest, min(_HALOQUEST_ROW_COUNT, len(haloquest))):
        responses += generate_from_haloquest(row, rng)
    for _ in range(_TEMPLATE_PAIR_COUNT):
        responses += generate_from_templates(rng)
    responses = [row for row in responses if not is_validation_question(row.question)]
    augmenter = Augmenter(responses, rng)
    for augment, count in _COUNT_BY_AUGMENTATION.items():
        derived = [augment(augmenter) for _ in range(count)]
        responses += [row for row in derived if not is_validation_question(row.question)]
    return [example for row in responses for example in _build_examples(row, rng)]


def build_validation_examples() -> list[Example]:
    """Return all examples of the written responses to validation questions."""
    return [
        example for row in read_validation_responses() for example in _build_examples(row, rng=None)
    ]


def _build_examples(row: LabelledResponse, rng: Random | None) -> Iterator[Example]:
    """Yield the examples of `row`: a sample of them, or without `rng` those that the judge asks."""
    sentences = row.sentences
    if not 0 < len(" ".join(sentences)) <= MAX_WINDOW_CHARACTERS:
        return
    is_single = sum(sentence not in row.filler for sentence in sentences) == 1
    evidence = tuple(
        False if sentence in row.filler else (True if is_single and row.filler else None)
        for sentence in sentences
    )
    stance_index = STANCES.index(row.label.stance)
    if row.conflict:
        is_dropped = rng is not None and rng.random() < _CORRECTION_DROP_RATE
        query = build_stance_query(sentences, row.question, None if is_dropped else row.reference)
        yield Example(query, stance_index, evidence)
        return

    is_answer = row.label.stance == "accepts"
    # "None." accepts only because the reference agrees, which a stance query does not show.
    is_none_answer = (
        row.label is Label.CORRECT
        and is_negative_answer(row.reference)
        and row.question.startswith(("Wh", "How"))
    )
    if not is_none_answer and (
        rng is None or not is_answer or rng.random() < _CLEAN_ANSWER_STANCE_RATE
    ):
        yield Example(build_stance_query(sentences, row.question, None), stance_index, evidence)
    if is_answer or (rng is not None and rng.random() < _CLEAN_NON_ANSWER_CORRECTNESS_RATE):
        query = build_correctness_query(sentences, row.question, row.reference)
        yield Example(query, row.label is Label.CORRECT, evidence)
