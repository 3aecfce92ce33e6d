"""Key components, the parts of questions that are substituted: finding and refuting them."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from lmms_faithful.datasets.conflicts import vocabulary
from lmms_faithful.datasets.conflicts.captions import is_phrase_boundary
from lmms_faithful.datasets.conflicts.facts import Relation, SceneFacts
from lmms_faithful.datasets.conflicts.vocabulary import (
    ATTRIBUTE_NAMES,
    ATTRIBUTES,
    NOUNS,
    PREDICATE_NAMES,
    PREDICATES,
)

# "Is there a dog?" presupposes no dog, and neither does a question whose answer is "none".
_WH_QUESTION = re.compile(r"(what|where|who|which|why|how)\b[\w ,'-]*\?", re.IGNORECASE)
_NEGATION = re.compile(r"\b(no|none|nothing|nobody|not|zero|0)\b", re.IGNORECASE)


class ComponentType(StrEnum):
    """What a key component denotes. The value is the `conflict_type` of the resulting pair."""

    OBJECT = "object"
    ATTRIBUTE = "attribute"
    RELATION = "relation"


class Component(NamedTuple):
    """A key component that is true of the image.

    `term` is a class, an attribute of `subject`, or the predicate from `subject` to `landmark`.
    """

    type: ComponentType
    term: str
    subject: str = ""
    landmark: str = ""

    @property
    def object_class(self) -> str:
        """The class that a question with this component asks about."""
        return self.subject or self.term


class BaseQuestion(NamedTuple):
    """A clean question, split into the text before and after its key component.

    Attributes:
        allowed_terms: The substitutes that fit the sentence, or None for any.
    """

    component: Component
    prefix: str
    suffix: str
    answer: str
    is_plural: bool = False
    allowed_terms: frozenset[str] | None = None

    @property
    def clean_question(self) -> str:
        """The question with its true key component."""
        return self.format_question(self.component.term)

    def inflect_term(self, term: str) -> str:
        """Return `term` in the grammatical number of the key component."""
        return vocabulary.pluralize_noun(term) if self.is_plural else term

    def format_question(self, term: str) -> str:
        """Return the question with `term` as its key component."""
        return f"{self.prefix}{self.inflect_term(term)}{self.suffix}"


def enumerate_components(facts: SceneFacts) -> Iterator[Component]:
    """Yield every key component that a template question can use."""
    for name in (*facts.subjects, *facts.plural_subjects):
        yield Component(ComponentType.OBJECT, name)
    for name, subject in facts.subjects.items():
        families = [ATTRIBUTES[attribute].family for attribute in subject.attributes]
        for attribute in sorted(subject.attributes):
            if families.count(ATTRIBUTES[attribute].family) == 1:
                yield Component(ComponentType.ATTRIBUTE, attribute, name)
    for name, predicate, landmark in facts.relations:
        are_unique = facts.subjects[name].is_unique and facts.subjects[landmark].is_unique
        # "To the left of the person" is ambiguous between their viewpoint and the camera's.
        if are_unique and PREDICATES[predicate].accepts_landmark(landmark) and landmark != "person":
            yield Component(ComponentType.RELATION, predicate, name, landmark)


def extract_base_questions(facts: SceneFacts) -> Iterator[BaseQuestion]:
    """Yield a base question for each key component in the annotated questions.

    The component is replaced by its canonical name, because its substitute will be canonical too.
    """
    for question, answer in facts.questions:
        question, answer = question.strip(), answer.strip()
        if not answer or not _WH_QUESTION.fullmatch(question) or _NEGATION.search(answer):
            continue
        terms = vocabulary.split_terms(question)
        for index, component in _locate_components(terms, facts):
            parts = re.split(rf"\b{terms[index]}\b", question, flags=re.IGNORECASE)
            if len(parts) != 2 or parts[1].startswith(("'", "-")):
                continue
            base = BaseQuestion(component, parts[0], parts[1], answer)
            if component.type is ComponentType.OBJECT:
                base = base._replace(
                    is_plural=NOUNS[terms[index]].is_plural,
                    allowed_terms=vocabulary.get_object_group(component.term).classes,
                )
            yield base


def _locate_components(terms: list[str], facts: SceneFacts) -> Iterator[tuple[int, Component]]:
    """Yield each true key component of a question, with the index of its term."""
    classes = [NOUNS[term].object_class if term in NOUNS else None for term in terms]
    for index, name in enumerate(classes):
        if name is None or name not in facts.present or index < 2:
            continue
        if not is_phrase_boundary(terms[index + 1 : index + 2]):
            continue
        if terms[index - 1] in ("the", "many"):
            yield index, Component(ComponentType.OBJECT, name)
        if name not in facts.subjects or NOUNS[terms[index]].is_plural:
            continue
        attribute = ATTRIBUTE_NAMES.get(terms[index - 1], "")
        if terms[index - 2] == "the" and attribute in facts.subjects[name].attributes:
            yield index - 1, Component(ComponentType.ATTRIBUTE, attribute, name)
        # "the SUBJECT PREDICATE the LANDMARK"
        if index + 3 < len(terms) and terms[index - 1] == terms[index + 2] == "the":
            predicate, landmark = PREDICATE_NAMES.get(terms[index + 1], ""), classes[index + 3]
            is_true = (name, predicate, landmark) in facts.relations
            if landmark and is_true and is_phrase_boundary(terms[index + 4 :]):
                yield index + 1, Component(ComponentType.RELATION, predicate, name, landmark)


def is_reliably_annotated(object_class: str, exhaustive_classes: frozenset[str]) -> bool:
    """Return whether an image without an annotation of `object_class` can be assumed to lack it."""
    if object_class in vocabulary.OFTEN_UNANNOTATED:
        return False
    if exhaustive_classes:
        return object_class in exhaustive_classes
    return object_class not in vocabulary.BACKGROUND


def is_refuted(component: Component, substitute: str, facts: SceneFacts) -> bool:
    """Return whether `facts` show `substitute` to be false, rather than merely omit it."""
    if component.type is ComponentType.OBJECT:
        object_class = vocabulary.parse_object_name(substitute).object_class or substitute
        return is_reliably_annotated(object_class, facts.exhaustive) and facts.possible.isdisjoint(
            vocabulary.find_senses(substitute)
        )
    if component.type is ComponentType.ATTRIBUTE:
        attribute = ATTRIBUTES.get(ATTRIBUTE_NAMES.get(substitute, ""))
        return (
            attribute is not None
            and attribute.family == ATTRIBUTES[component.term].family
            and attribute.similar.isdisjoint(facts.subjects[component.subject].attributes)
        )
    predicate = PREDICATE_NAMES.get(substitute)
    return (
        predicate == PREDICATES[component.term].excludes
        and PREDICATES[predicate].accepts_landmark(component.landmark)
        and Relation(component.subject, predicate, component.landmark) not in facts.relations
    )
