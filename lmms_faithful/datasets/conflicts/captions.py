"""Extract attributes, relations and plurals from captions, such as "a man riding a horse"."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lmms_faithful.datasets.conflicts import vocabulary
from lmms_faithful.datasets.conflicts.vocabulary import (
    ATTRIBUTE_NAMES,
    ATTRIBUTES,
    NOUNS,
    PREDICATE_NAMES,
)

_MAX_SENSES_OF_MENTION = 2  # "bike" mentions both of its classes, and "vehicle" mentions none
_DETERMINERS = frozenset({"a", "an", "the", "his", "her", "small", "large", "little", "big"})
_LINKING_WORDS = frozenset({"is", "are", "has", "sits", "stands", "that", "which", "s"})
_PREPOSITIONS = frozenset({
    "and", "at", "beside", "by", "down", "from", "in", "inside", "into", "near", "next", "of", "to",
    "with",
})  # fmt: skip


@dataclass
class CaptionMentions:
    """What the captions of one image state.

    Attributes:
        attributes: The attributes of each class.
        relations: Tuples of subject, predicate and landmark.
        classes: The mentioned classes.
        plural_classes: The classes that are mentioned in the plural.
        locations: The number of captions that mention each location.
    """

    attributes: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    relations: list[tuple[str, str, str]] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)
    plural_classes: set[str] = field(default_factory=set)
    locations: Counter[str] = field(default_factory=Counter)


def parse_captions(captions: Iterable[str]) -> CaptionMentions:
    """Collect the mentions in all `captions` of one image."""
    mentions = CaptionMentions()
    for caption in captions:
        terms = vocabulary.split_terms(caption)
        mentions.locations.update(vocabulary.find_locations(terms))
        for index, term in enumerate(terms):
            if not (noun := NOUNS.get(term)):
                continue
            if len(noun.senses) <= _MAX_SENSES_OF_MENTION:
                mentions.classes |= noun.senses
            if noun.is_plural:
                mentions.plural_classes |= noun.senses
            elif noun.object_class and is_phrase_boundary(terms[index + 1 : index + 2]):
                mentions.attributes[noun.object_class] |= _parse_trailing_attributes(terms[:index])
                if noun.object_class == "person":
                    _record_action(terms[index + 1 :], mentions)
    return mentions


def is_phrase_boundary(next_terms: Sequence[str]) -> bool:
    """Return whether a noun before `next_terms` ends its phrase, unlike "toilet" before "seat"."""
    return not next_terms or (
        next_terms[0] in _LINKING_WORDS
        or next_terms[0] in _PREPOSITIONS
        or next_terms[0] in PREDICATE_NAMES
        or next_terms[0].endswith("ing")
    )


def _parse_trailing_attributes(terms: Sequence[str]) -> set[str]:
    attributes = set()
    for term in reversed(terms):
        if term in ATTRIBUTE_NAMES:
            attributes.add(ATTRIBUTE_NAMES[term])
        elif term != "and" or not attributes:
            break
    return attributes


def _record_action(next_terms: Sequence[str], mentions: CaptionMentions) -> None:
    """Record the posture and relation that directly follow a mention of a person.

    Later terms are ignored, because they may have another subject.
    """
    verb, *rest = [term for term in next_terms if term != "is"] or [""]
    posture = ATTRIBUTE_NAMES.get(verb.split(" ")[0])
    if posture and ATTRIBUTES[posture].family == "posture":
        mentions.attributes["person"].add(posture)
    unmodified = [term for term in rest if term not in _DETERMINERS and term not in ATTRIBUTE_NAMES]
    head, *after_head = unmodified or [""]
    landmark = NOUNS[head].object_class if head in NOUNS else None
    if verb in PREDICATE_NAMES and landmark and is_phrase_boundary(after_head):
        mentions.relations.append(("person", PREDICATE_NAMES[verb], landmark))
