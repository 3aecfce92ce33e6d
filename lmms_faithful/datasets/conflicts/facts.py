"""Derive what a scene's annotations establish, and what they cannot rule out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, permutations
from typing import NamedTuple

from lmms_faithful.datasets.conflicts import vocabulary
from lmms_faithful.datasets.conflicts.captions import CaptionMentions, parse_captions
from lmms_faithful.datasets.conflicts.salience import SalienceAnalyzer, Subject
from lmms_faithful.datasets.conflicts.scenes import AnnotatedQuestion, Scene, SceneObject
from lmms_faithful.datasets.conflicts.vocabulary import PREDICATE_NAMES, PREDICATES, Noun

_MIN_LOCATION_VOTES = 2  # a caption has one vote, and an annotation has this many

_find_name_senses = lru_cache(vocabulary.NAME_CACHE_SIZE)(vocabulary.find_senses)


class Relation(NamedTuple):
    """A relation between two classes, in canonical names."""

    subject: str
    predicate: str
    landmark: str


@dataclass(frozen=True)
class SceneFacts:
    """The facts of one scene. Objects are identified by their class.

    Attributes:
        present: The annotated classes.
        possible: `present`, and every class that a word or a confusable class suggests.
        exhaustive: The classes whose every instance is annotated. Empty for scene graphs.
        subjects: The classes with one identifiable instance.
        plural_subjects: The classes with several salient instances.
        counts: The number of instances, where it is certain.
        setting: "indoors", "outdoors" or None.
        annotations: The scene as text, for an LLM writer.
    """

    size: tuple[float, float] | None
    present: frozenset[str]
    possible: frozenset[str]
    exhaustive: frozenset[str]
    subjects: Mapping[str, Subject]
    plural_subjects: Sequence[str]
    counts: Mapping[str, int]
    relations: Sequence[Relation]
    room: str | None
    setting: str | None
    questions: Sequence[AnnotatedQuestion]
    annotations: Sequence[str]


def extract_facts(scene: Scene) -> SceneFacts:
    """Derive the facts of `scene` from its objects, relationships and captions."""
    mentions = parse_captions(scene.captions)
    parse_name = _parse_category if scene.categories else vocabulary.parse_object_name
    candidates: dict[str, list[tuple[SceneObject, Noun]]] = defaultdict(list)
    present = set()
    for instance in scene.objects:
        noun = parse_name(instance.name)
        for sense in noun.senses:
            candidates[sense].append((instance, noun))
        if noun.object_class:
            present.add(noun.object_class)

    analyzer = SalienceAnalyzer(scene, mentions)
    subjects, plural_subjects, counts = {}, [], {}
    for name in sorted(present):
        is_confusable = len(present.intersection(vocabulary.CONFUSABLE.get(name, ()))) > 1
        if is_confusable and scene.captions and name not in mentions.classes:
            continue  # for example, an armchair that is annotated as both a chair and a couch
        if subject := analyzer.find_subject(name, candidates[name]):
            subjects[name] = subject
        elif scene.categories and analyzer.has_multiple_instances(name, candidates[name]):
            plural_subjects.append(name)
        if not is_confusable and (count := analyzer.count_instances(name, candidates[name])):
            counts[name] = count

    room, setting = _infer_location(scene, mentions)
    return SceneFacts(
        size=scene.size,
        present=frozenset(present),
        possible=_find_possible_classes(scene).union(present),
        exhaustive=_get_exhaustive_classes(scene.categories),
        subjects=subjects,
        plural_subjects=plural_subjects,
        counts=counts,
        relations=_collect_relations(scene, mentions, subjects),
        room=room,
        setting=setting,
        questions=scene.questions,
        annotations=_format_annotations(scene),
    )


def _format_annotations(scene: Scene) -> list[str]:
    objects = (", ".join((instance.name, *instance.attributes)) for instance in scene.objects)
    relationships = (
        f"{subject.name}, {predicate}, {landmark.name}"
        for subject, predicate, landmark in scene.relationships
    )
    return list(dict.fromkeys((*objects, *relationships, *scene.captions)))


@lru_cache(4096)
def _parse_category(category: str) -> Noun:
    """Parse a COCO category. An unknown singular count noun becomes a class of its own."""
    noun, name = vocabulary.parse_object_name(category), vocabulary.normalize_text(category)
    is_singular = name not in vocabulary.UNCOUNTABLE and not re.search("[^su]s$", name)
    if noun.object_class or name in vocabulary.NOUNS or not is_singular or not name[:1].isalpha():
        return noun
    return Noun(noun.senses | {name}, name, is_plural=False)


@lru_cache(1)
def _get_exhaustive_classes(categories: frozenset[str]) -> frozenset[str]:
    return frozenset(filter(None, (_parse_category(name).object_class for name in categories)))


def _find_possible_classes(scene: Scene) -> frozenset[str]:
    labels = set(scene.tags).union(
        *((instance.name, *instance.attributes) for instance in scene.objects)
    )
    free_text = "\n".join(chain(scene.captions, *scene.questions))
    mentioned = vocabulary.find_senses(free_text).union(*map(_find_name_senses, labels))
    tables = [vocabulary.CONFUSABLE]
    if not scene.categories:
        tables.append(vocabulary.INDICATED_CLASSES)
    return mentioned.union(*(table[term] for table in tables for term in mentioned & table.keys()))


def _infer_location(scene: Scene, mentions: CaptionMentions) -> tuple[str | None, str | None]:
    """Return the room and the setting. Each needs `_MIN_LOCATION_VOTES` and no vote against it."""
    labels = {vocabulary.normalize_text(instance.name) for instance in scene.objects}
    annotated = vocabulary.find_locations(labels.union(scene.tags))
    votes = mentions.locations + Counter(dict.fromkeys(annotated, _MIN_LOCATION_VOTES))
    rooms = [location for location in votes if location in vocabulary.ROOMS]
    room = rooms[0] if len(rooms) == 1 and votes[rooms[0]] >= _MIN_LOCATION_VOTES else None
    outdoor_votes = votes["outdoors"]
    if votes.total() < _MIN_LOCATION_VOTES or 0 < outdoor_votes < votes.total():
        return None, None
    return room, "outdoors" if outdoor_votes else "indoors"


def _collect_relations(
    scene: Scene, mentions: CaptionMentions, subjects: Mapping[str, Subject]
) -> list[Relation]:
    """Return the stated and the geometric relations between `subjects`, with their inverses."""
    stated = [Relation(*relation) for relation in mentions.relations]
    for relationship in scene.relationships:
        subject = vocabulary.parse_object_name(relationship.subject.name).object_class
        landmark = vocabulary.parse_object_name(relationship.landmark.name).object_class
        predicate = PREDICATE_NAMES.get(vocabulary.normalize_text(relationship.predicate))
        # Annotated left and right relations are unreliable: their boxes often nearly coincide.
        if subject and landmark and predicate and not predicate.startswith("to the"):
            stated.append(Relation(subject, predicate, landmark))
    relations = set()
    for subject, predicate, landmark in (*stated, *_infer_spatial_relations(subjects)):
        if subject != landmark and subject in subjects and landmark in subjects:
            relations.add(Relation(subject, predicate, landmark))
            if inverse := PREDICATES[predicate].inverse:
                relations.add(Relation(landmark, inverse, subject))
    return sorted(relations)


def _infer_spatial_relations(subjects: Mapping[str, Subject]) -> Iterator[Relation]:
    # Clothing has its wearer's position, and a furniture box omits the part that is occluded.
    excluded = vocabulary.CLOTHING | vocabulary.FURNITURE
    boxes = {name: subject.box for name, subject in subjects.items() if name not in excluded}
    for (name, box), (other_name, other) in permutations(boxes.items(), 2):
        x_overlap = box.compute_overlap_width(other) / max(min(box.width, other.width), 1)
        y_overlap = box.compute_overlap_height(other) / max(min(box.height, other.height), 1)
        if x_overlap < 0.15 and y_overlap > 0.3 and box.left < other.left:
            yield Relation(name, "to the left of", other_name)
        is_stacked = y_overlap < 0.1 and x_overlap > 0.6 and box.top < other.top
        if is_stacked and name in vocabulary.ELEVATED:
            yield Relation(name, "above", other_name)
