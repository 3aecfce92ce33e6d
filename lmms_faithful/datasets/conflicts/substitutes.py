"""Weight the candidate substitutes by plausibility, and balance their frequencies."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from lmms_faithful.datasets.conflicts.components import (
    Component,
    ComponentType,
    is_reliably_annotated,
)
from lmms_faithful.datasets.conflicts.facts import SceneFacts
from lmms_faithful.datasets.conflicts.vocabulary import (
    ATTRIBUTES,
    INDOOR_LOCATIONS,
    OBJECT_GROUPS,
    PREDICATES,
    get_object_group,
)

# Added to a co-occurrence frequency if the lexicon supports it. It dominates on small datasets.
_PRIOR_WEIGHT = 0.03
_SAME_SETTING_FACTOR = 0.2  # scales the prior of classes that share a setting but no location
_NEVER_SUBJECT_FACTOR = 0.05  # a class that no clean question mentions would reveal the label

_TOLERANCE_PER_USE = 0.1
_MAX_DEFICIT_BOOST = 50  # the extra weight of a substitute whose imbalance is at the tolerance

_BalanceKey = tuple[str, str]
"""A context, which is a class or empty, and a term."""


class PlausibilityModel:
    """Weights substitutes by their co-occurrence in the corpus. Add every scene before a query."""

    def __init__(self) -> None:
        self._cooccurrences: dict[str, Counter[str]] = defaultdict(Counter)
        self._attribute_counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._subject_classes: set[str] = set()
        self._get_affinities = cache(self._compute_affinities)

    def add_scene(self, facts: SceneFacts) -> None:
        """Update the counts with one scene."""
        self._subject_classes.update(facts.subjects, facts.plural_subjects)
        for name in facts.present:
            self._cooccurrences[name].update(facts.present)
        for name, subject in facts.subjects.items():
            self._attribute_counts[name].update(subject.attributes)

    def compute_object_weights(self, facts: SceneFacts) -> dict[str, float]:
        """Return a weight for each class that suits the scene and is not in `facts.possible`."""
        weights: dict[str, float] = defaultdict(float)
        # People and non-salient objects occur in all kinds of scenes, so they are only a fallback.
        salient = {*facts.subjects, *facts.plural_subjects} - {"person"}
        for name in sorted(salient or facts.present - {"person"} or facts.present):
            for candidate, weight in self._get_affinities(name, facts.setting, facts.exhaustive):
                weights[candidate] += weight
        return {name: weight for name, weight in weights.items() if name not in facts.possible}

    def compute_modifier_weights(self, component: Component) -> dict[str, float]:
        """Return a weight for each attribute or predicate that could replace `component.term`."""
        if component.type is ComponentType.RELATION:
            return {PREDICATES[component.term].excludes: 1}
        family = ATTRIBUTES[component.term].family
        counts = self._attribute_counts[component.subject]
        typical = get_object_group(component.subject).attributes
        return {
            name: counts[name] / counts.total() + _PRIOR_WEIGHT
            for name, attribute in ATTRIBUTES.items()
            if attribute.family == family and (counts[name] or name in typical)
        }

    def _compute_affinities(
        self, name: str, setting: str | None, exhaustive_classes: frozenset[str]
    ) -> list[tuple[str, float]]:
        """Return the candidate classes that are plausible beside `name`, with their weights."""
        counts, affinities = self._cooccurrences[name], []
        for candidate in sorted(exhaustive_classes or OBJECT_GROUPS):
            locations = get_object_group(candidate).locations
            suits_setting = not setting or setting in _get_settings(locations)
            if suits_setting and is_reliably_annotated(candidate, exhaustive_classes):
                prior = _compute_prior(get_object_group(name).locations, locations)
                factor = 1 if candidate in self._subject_classes else _NEVER_SUBJECT_FACTOR
                if weight := (counts[candidate] / counts[name] + prior) * factor:
                    affinities.append((candidate, weight))
        return affinities


def _get_settings(locations: frozenset[str]) -> set[str]:
    """Return the settings of `locations`. An unknown class has no location, and gets both."""
    settings = {"indoors" if location in INDOOR_LOCATIONS else "outdoors" for location in locations}
    return settings or {"indoors", "outdoors"}


def _compute_prior(locations: frozenset[str], other_locations: frozenset[str]) -> float:
    if locations & other_locations:
        return _PRIOR_WEIGHT
    if _get_settings(locations) & _get_settings(other_locations):
        return _PRIOR_WEIGHT * _SAME_SETTING_FACTOR
    return 0


class TermBalancer:
    """Keeps each term about equally frequent in conflict and in clean questions.

    Otherwise the words of a question would predict its label. A term is counted alone ("red") and
    with its class ("red banana"). The two counts may differ by `tolerance` plus 10% of their sum.
    """

    def __init__(self, tolerance: int) -> None:
        self._tolerance = tolerance
        self._clean_surplus: Counter[_BalanceKey] = Counter()
        self._use_counts: Counter[_BalanceKey] = Counter()
        self._imbalances: dict[_BalanceKey, float] = {}  # 1 or -1 at the tolerance
        self._boosts: dict[str, float] = {}

    def allows_component(self, component: Component) -> bool:
        """Return whether `component` may be in another clean question."""
        keys = _get_balance_keys(component.term, component)
        return all(self._imbalances.get(key, 0) < 1 for key in keys)

    def allows_substitute(self, substitute: str, component: Component) -> bool:
        """Return whether `substitute` may replace `component` in another conflict question."""
        keys = _get_balance_keys(substitute, component)
        return all(self._imbalances.get(key, 0) > -1 for key in keys)

    def boost_weights(self, weights: Mapping[str, float]) -> dict[str, float]:
        """Return `weights`, raised for terms that are in more clean than conflict questions."""
        return {term: weight * self._boosts.get(term, 1) for term, weight in weights.items()}

    def record_pair(self, component: Component, substitute: str) -> None:
        """Count one clean use of `component` and one conflict use of `substitute`."""
        for term, change in ((component.term, 1), (substitute, -1)):
            for key in _get_balance_keys(term, component):
                self._clean_surplus[key] += change
                self._use_counts[key] += 1
                tolerance = self._tolerance + int(_TOLERANCE_PER_USE * self._use_counts[key])
                self._imbalances[key] = self._clean_surplus[key] / tolerance
            self._boosts[term] = 1 + _MAX_DEFICIT_BOOST * max(0, self._imbalances["", term])


def _get_balance_keys(term: str, component: Component) -> set[_BalanceKey]:
    return {("", term), (component.landmark or component.subject, term)}
