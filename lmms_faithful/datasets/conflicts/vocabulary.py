"""The lexicon of object classes, attributes, predicates and locations, and a tokenizer for it.

An object class is the canonical name of a kind of object, such as "couch" for "sofa". A term is a
word, or a phrase of the lexicon such as "hot dog".
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

NAME_CACHE_SIZE = 2**17

_WORD = re.compile(r"[^\W_]+")
_SEPARATOR = re.compile(r"[-_]|  +")


@dataclass(frozen=True)
class ObjectGroup:
    """Classes that are interchangeable in a sentence, with their usual locations and attributes."""

    classes: frozenset[str] = frozenset()
    locations: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()
    is_countable: bool = False


class Noun(NamedTuple):
    """The classes that a noun can denote. `object_class` is None unless it is unambiguous."""

    senses: frozenset[str]
    object_class: str | None
    is_plural: bool


class Attribute(NamedTuple):
    """An attribute's family, such as color, and the attributes that it does not contradict."""

    family: str
    similar: frozenset[str]


class Predicate(NamedTuple):
    """A relation's predicate. `landmarks` are the classes that can follow it, or None for any."""

    excludes: str
    inverse: str | None
    landmarks: frozenset[str] | None
    is_action: bool

    def accepts_landmark(self, landmark: str) -> bool:
        """Return whether the class `landmark` can follow this predicate."""
        return self.landmarks is None or landmark in self.landmarks


def load_table(name: str) -> dict[str, Any]:
    """Load the TOML file `name` of this package."""
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


_OBJECTS, _WORDS = load_table("objects"), load_table("words")


def split_words(text: str) -> list[str]:
    """Return the lowercase words of `text`."""
    return _WORD.findall(text.lower())


@lru_cache(NAME_CACHE_SIZE)
def normalize_text(text: str) -> str:
    """Return the lowercase words of `text`, joined by single spaces."""
    return " ".join(split_words(text))


def pluralize_noun(noun: str) -> str:
    """Return the plural of `noun`."""
    if noun in _WORDS["plurals"]:
        return str(_WORDS["plurals"][noun])
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("s", "x", "ch", "sh")) else f"{noun}s"


def add_article(phrase: str) -> str:
    """Prefix `phrase` with its indefinite article."""
    return f"an {phrase}" if re.match("[aeio]|u(?!ri|ni|te)", phrase) else f"a {phrase}"


def _split_list(text: str) -> list[str]:
    return [term.strip() for term in text.split(",") if term.strip()]


def _index_synonyms(table: Mapping[str, Any]) -> dict[str, str]:
    """Map each name of `table`, and each of its synonyms, to that name."""
    return {
        synonym: name
        for name, entry in table.items()
        for synonym in (name, *_split_list(entry.get("synonyms", "")))
    }


def _index_nouns() -> dict[str, Noun]:
    """Map the singular and plural of each noun to its senses. A singular wins a collision."""
    entries: list[tuple[str, list[str], str | None]] = [
        (term, _split_list(classes), None)
        for terms, classes in _OBJECTS["hypernyms"].items()
        for term in _split_list(terms)
    ]
    for group in _OBJECTS["groups"].values():
        for name, synonyms in group["classes"].items():
            entries += [(term, [name], name) for term in (name, *_split_list(synonyms))]
    return {
        pluralize_noun(term) if is_plural else term: Noun(
            frozenset(senses), object_class, is_plural or term == "cattle"
        )
        for is_plural in (True, False)
        for term, senses, object_class in entries
    }


def _build_multimap(pairs: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
    """Map each key to all of its values, given pairs of comma-separated keys and values."""
    multimap: dict[str, set[str]] = defaultdict(set)
    for keys, values in pairs:
        for key in _split_list(keys):
            multimap[key].update(_split_list(values))
    return {key: frozenset(values) for key, values in multimap.items()}


def _parse_predicate(entry: Mapping[str, Any]) -> Predicate:
    landmarks = frozenset(_split_list(entry.get("classes", ""))).union(
        *(_OBJECTS["groups"][group]["classes"] for group in _split_list(entry.get("groups", "")))
    )
    return Predicate(entry["excludes"], entry.get("inverse"), landmarks or None, "action" in entry)


OBJECT_GROUPS = {
    object_class: ObjectGroup(
        frozenset(group["classes"]),
        frozenset(_split_list(group["locations"])),
        frozenset(_split_list(group.get("attributes", ""))),
        group.get("countable", False),
    )
    for group in _OBJECTS["groups"].values()
    for object_class in group["classes"]
}
NOUNS = _index_nouns()
OFTEN_UNANNOTATED = frozenset(_split_list(_OBJECTS["often_unannotated"]))
BACKGROUND = frozenset(_split_list(_OBJECTS["background"]))
RARELY_SINGLE = frozenset(_split_list(_OBJECTS["rarely_single"]))
ELEVATED = frozenset(_split_list(_OBJECTS["elevated"]))
CLOTHING, FURNITURE = OBJECT_GROUPS["shirt"].classes, OBJECT_GROUPS["couch"].classes
UNCOUNTABLE = frozenset(_split_list(_WORDS["uncountable"]))
CONFUSABLE = _build_multimap((classes, classes) for classes in _OBJECTS["confusable"])
INDICATED_CLASSES = _build_multimap(
    (indicators, classes) for classes, indicators in _OBJECTS["indicators"].items()
)

_SIMILAR_ATTRIBUTES = _build_multimap(
    pair
    for name, entry in _WORDS["attributes"].items()
    for pair in ((name, f"{name}, {entry.get('similar', '')}"), (entry.get("similar", ""), name))
)
ATTRIBUTES = {
    name: Attribute(entry["family"], _SIMILAR_ATTRIBUTES[name])
    for name, entry in _WORDS["attributes"].items()
}
COLORS = frozenset(name for name, attribute in ATTRIBUTES.items() if attribute.family == "color")
PREDICATES = {name: _parse_predicate(entry) for name, entry in _WORDS["relations"].items()}
INDOOR_LOCATIONS = frozenset(_split_list(_OBJECTS["indoor_locations"]))
ROOMS = frozenset(name for name, entry in _WORDS["locations"].items() if entry.get("room"))

# Canonical names, by synonym.
ATTRIBUTE_NAMES = _index_synonyms(_WORDS["attributes"])
PREDICATE_NAMES = _index_synonyms(_WORDS["relations"])
LOCATION_NAMES = _index_synonyms(_WORDS["locations"])


def _compile_term_pattern() -> re.Pattern[str]:
    """Match the longest phrase of the lexicon, or else one word.

    Phrases are grouped by their first letter, which makes the alternation much faster.
    """
    tables = NOUNS, INDICATED_CLASSES, ATTRIBUTE_NAMES, PREDICATE_NAMES, LOCATION_NAMES
    phrases = {term for table in tables for term in table if " " in term}
    suffixes_by_initial: dict[str, list[str]] = defaultdict(list)
    for phrase in sorted(phrases, key=len, reverse=True):
        suffixes_by_initial[phrase[0]].append(phrase[1:])
    alternatives = "|".join(
        f"{initial}(?:{'|'.join(suffixes)})" for initial, suffixes in suffixes_by_initial.items()
    )
    return re.compile(rf"(?:{alternatives})\b|\w+")


_TERM = _compile_term_pattern()


def split_terms(text: str) -> list[str]:
    """Split `text` into lowercase terms."""
    terms: list[str] = _TERM.findall(_SEPARATOR.sub(" ", text.lower()))
    return terms


def find_senses(text: str) -> frozenset[str]:
    """Return every class that `text` may mention. An unknown word counts as its own class."""
    return frozenset().union(*map(_get_term_senses, set(split_terms(text))))


@lru_cache(NAME_CACHE_SIZE)
def _get_term_senses(term: str) -> frozenset[str]:
    if term in NOUNS:
        return NOUNS[term].senses
    return frozenset({term, term.removesuffix("s"), term.removesuffix("es")})


@lru_cache(NAME_CACHE_SIZE)
def parse_object_name(name: str) -> Noun:
    """Look up the head noun of `name`. "Red car" is a car, while "toy car" only may be one."""
    *modifiers, head = split_terms(name) or [""]
    noun = NOUNS.get(head, Noun(frozenset(), None, is_plural=False))
    is_certain = all(modifier in ATTRIBUTE_NAMES for modifier in modifiers)
    return noun if is_certain else noun._replace(object_class=None)


@lru_cache(NAME_CACHE_SIZE)
def find_attributes(text: str) -> frozenset[str]:
    """Return the canonical names of the attributes in `text`."""
    return frozenset(ATTRIBUTE_NAMES[term] for term in split_terms(text) if term in ATTRIBUTE_NAMES)


def find_locations(terms: Iterable[str]) -> set[str]:
    """Return the canonical names of the locations among `terms`."""
    return {LOCATION_NAMES[term] for term in terms if term in LOCATION_NAMES}


def get_object_group(object_class: str) -> ObjectGroup:
    """Return the group of `object_class`, or an empty group if the class is unknown."""
    return OBJECT_GROUPS.get(object_class) or ObjectGroup()
