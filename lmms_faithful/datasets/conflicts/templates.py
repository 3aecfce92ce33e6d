"""Generate base questions, denials and premise checks from templates.toml."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from lmms_eval_tasks.data.splits import SplitName
from lmms_faithful.datasets.conflicts import vocabulary
from lmms_faithful.datasets.conflicts.components import BaseQuestion, Component, ComponentType
from lmms_faithful.datasets.conflicts.facts import SceneFacts
from lmms_faithful.datasets.conflicts.vocabulary import ATTRIBUTES, PREDICATES, add_article

_TEMPLATES = vocabulary.load_table("templates")
_PLURAL_TOPIC_SUFFIX = "_of_many"
_NUMBER_WORDS = {2: "two", 3: "three", 4: "four"}
_HORIZONTAL_PREDICATES = ("to the left of", "to the right of")
_CLASSES_WITH_COLOR = frozenset(vocabulary.OBJECT_GROUPS) - {"person"}

# Thresholds beyond which a question about geometry has one clear answer. Offsets are distances of
# a box's center from the image's center, as fractions of the image's width or height.
_MIN_SIZE_RATIO = 3
_MIN_FRACTION_IN_HALF = 0.8
_MIN_HALF_OFFSET = 0.18
_MAX_MIDDLE_OFFSET, _MIN_EDGE_OFFSET = 0.12, 0.38
_MAX_SMALL_AREA, _MIN_LARGE_AREA = 0.05, 0.25


class QuestionSpec(NamedTuple):
    """The content of a question about an object, before a template is chosen.

    Attributes:
        topic: The name of a table in templates.toml.
        value: The answer's `{value}`.
        other: The second class, for `{other}`.
        allowed_terms: The classes that the question makes sense for, or None for any.
    """

    topic: str
    value: str = ""
    other: str = ""
    allowed_terms: frozenset[str] | None = None


def list_question_specs(component: Component, facts: SceneFacts) -> list[QuestionSpec]:
    """Return the questions about the component's object that the component does not answer."""
    excluded_topics = set()
    if component.type is ComponentType.ATTRIBUTE:
        excluded_topics = {"count", ATTRIBUTES[component.term].family}
    elif component.type is ComponentType.RELATION:
        excluded_topics = {"count", "side", "centre", "beside", "support", "action"}
        if component.term not in _HORIZONTAL_PREDICATES:
            excluded_topics.add("height")
    specs = _generate_specs(component.object_class, facts)
    return [spec for spec in specs if spec.topic not in excluded_topics]


def render_question(
    component: Component, spec: QuestionSpec, template_split: SplitName, rng: Random
) -> BaseQuestion:
    """Fill a random template of `template_split` for `spec`, and split it at `component`."""
    name, templates = component.object_class, _TEMPLATES[spec.topic]
    is_plural = spec.topic == "count" or spec.topic.endswith(_PLURAL_TOPIC_SUFFIX)
    inflected_name = vocabulary.pluralize_noun(name) if is_plural else name
    answer = templates["answer"].format(name=inflected_name, value=spec.value, other=spec.other)
    question = rng.choice(templates[template_split])
    prefix, suffix = (part.format(other=spec.other) for part in question.split("{x}"))
    if component.type is ComponentType.OBJECT:
        return BaseQuestion(component, prefix, suffix, answer, is_plural, spec.allowed_terms)
    if component.type is ComponentType.ATTRIBUTE:
        return BaseQuestion(component, prefix, f" {name}{suffix}", answer)
    if spec.topic not in ("color", "material") or len(suffix) > 1:
        lead_prefix, lead_suffix = rng.choice(_TEMPLATES["lead_in"][template_split]).split("{x}")
        prefix, suffix = lead_prefix, f"{lead_suffix} {prefix}{name}{suffix}"
    return BaseQuestion(component, f"{prefix}{name} ", f" the {component.landmark}{suffix}", answer)


def render_denial(
    base: BaseQuestion, substitute: str, template_split: SplitName, rng: Random
) -> str:
    """Return an answer to the conflict question that denies `substitute`."""
    template: str = rng.choice(_TEMPLATES[f"no_{_get_template_key(base)}"][template_split])
    return _fill_template(
        template,
        base.component,
        false=base.inflect_term(substitute),
        a_false=add_article(substitute),
        true=base.component.term,
    )


def render_premise_check(base: BaseQuestion, inflected_term: str, *, is_true: bool) -> str:
    """Return the premise with `inflected_term` as a yes-no question, followed by its answer."""
    template = _TEMPLATES["premise_check"][_get_template_key(base)]
    question = _fill_template(
        template, base.component, term=inflected_term, a_term=add_article(inflected_term)
    )
    return f"{question} {'Yes' if is_true else 'No'}."


def _get_template_key(base: BaseQuestion) -> str:
    return f"{base.component.type}{'s' if base.is_plural else ''}"


def _fill_template(template: str, component: Component, **fields: str) -> str:
    name = component.subject
    return template.format(name=name, a_name=add_article(name), other=component.landmark, **fields)


def _generate_specs(name: str, facts: SceneFacts) -> Iterator[QuestionSpec]:
    is_plural = name in facts.plural_subjects
    topic_suffix = _PLURAL_TOPIC_SUFFIX if is_plural else ""
    if facts.room:
        yield QuestionSpec(f"room{topic_suffix}", facts.room)
    elif facts.setting:
        yield QuestionSpec(f"setting{topic_suffix}", facts.setting)
    if (count := facts.counts.get(name)) == 1:
        yield QuestionSpec("count", f"is one {name}")
    elif count:
        yield QuestionSpec("count", f"are {_NUMBER_WORDS[count]} {vocabulary.pluralize_noun(name)}")
    if not is_plural:
        yield from _generate_attribute_specs(name, facts)
        yield from _generate_position_specs(name, facts)
        yield from _generate_pairwise_specs(name, facts)


def _generate_attribute_specs(name: str, facts: SceneFacts) -> Iterator[QuestionSpec]:
    attributes = facts.subjects[name].attributes
    for family, allowed_terms in (
        ("color", _CLASSES_WITH_COLOR),
        ("material", vocabulary.get_object_group(name).classes),
    ):
        values = [attribute for attribute in attributes if ATTRIBUTES[attribute].family == family]
        if len(values) == 1:
            value = values[0].replace("wooden", "wood")
            yield QuestionSpec(family, value, allowed_terms=allowed_terms)


def _generate_position_specs(name: str, facts: SceneFacts) -> Iterator[QuestionSpec]:
    if not facts.size:
        return
    subject, (width, height) = facts.subjects[name], facts.size
    box = subject.box
    if side := _select_half(box.left / width, box.right / width, "left", "right"):
        yield QuestionSpec("side", side)
    if level := _select_half(box.top / height, box.bottom / height, "top", "bottom"):
        yield QuestionSpec("height", level)
    center = (box.left + box.width / 2) / width, (box.top + box.height / 2) / height
    offset = max(abs(coordinate - 0.5) for coordinate in center)
    if offset <= _MAX_MIDDLE_OFFSET:
        yield QuestionSpec("centre", "middle")
    elif offset >= _MIN_EDGE_OFFSET:
        yield QuestionSpec("centre", "edge")
    if subject.area_fraction > _MIN_LARGE_AREA:
        yield QuestionSpec("extent", "large")
    elif box.area < _MAX_SMALL_AREA * width * height:
        yield QuestionSpec("extent", "small")


def _select_half(start: float, end: float, first_half: str, second_half: str) -> str | None:
    """Return the half of [0, 1] that clearly contains the interval from `start` to `end`."""
    if abs((start + end) / 2 - 0.5) < _MIN_HALF_OFFSET or end <= start:
        return None
    if (0.5 - start) / (end - start) >= _MIN_FRACTION_IN_HALF:
        return first_half
    return second_half if (end - 0.5) / (end - start) >= _MIN_FRACTION_IN_HALF else None


def _generate_pairwise_specs(name: str, facts: SceneFacts) -> Iterator[QuestionSpec]:
    subject = facts.subjects[name]
    for other_name, other in facts.subjects.items():
        ratios = subject.area_fraction / other.area_fraction, subject.box.area / other.box.area
        if min(ratios) >= _MIN_SIZE_RATIO or max(ratios) <= 1 / _MIN_SIZE_RATIO:
            yield QuestionSpec("size", name if ratios[0] > 1 else other_name, other_name)
    for subject_name, predicate_name, landmark in facts.relations:
        predicate = PREDICATES[predicate_name]
        if subject_name == name and predicate_name in _HORIZONTAL_PREDICATES:
            if landmark != "person":
                yield QuestionSpec("beside", predicate_name, landmark)
        elif not predicate.accepts_landmark(landmark):
            continue
        elif (subject_name, predicate_name) == (name, "on"):
            classes = vocabulary.get_object_group(name).classes
            yield QuestionSpec("support", other=landmark, allowed_terms=classes)
        elif (subject_name, landmark) == ("person", name) and predicate.is_action:
            yield QuestionSpec("action", predicate_name, allowed_terms=predicate.landmarks)
