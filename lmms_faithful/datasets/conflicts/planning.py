"""Choose the base questions of each image, and a substitute for each."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from random import Random
from typing import NamedTuple

from lmms_eval_tasks.data.splits import SplitName
from lmms_faithful.datasets.conflicts import templates
from lmms_faithful.datasets.conflicts.components import (
    BaseQuestion,
    Component,
    ComponentType,
    enumerate_components,
    extract_base_questions,
    is_refuted,
    is_reliably_annotated,
)
from lmms_faithful.datasets.conflicts.facts import SceneFacts
from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions
from lmms_faithful.datasets.conflicts.substitutes import PlausibilityModel, TermBalancer

# Close to the proportions of the public MMMC dataset.
_TARGET_FRACTIONS = {
    ComponentType.OBJECT: 0.6,
    ComponentType.ATTRIBUTE: 0.2,
    ComponentType.RELATION: 0.2,
}
_MAX_QUOTA_RATIO = 1.5  # how far a type may exceed its target fraction on one image


class PairPlan(NamedTuple):
    """A base question and its substitute. `denial` is the template writer's conflict answer."""

    base: BaseQuestion
    substitute: str
    denial: str


class PairPlanner:
    """Plans pairs image by image. Each plan depends on all earlier ones, in both splits."""

    def __init__(
        self, plausibility: PlausibilityModel, options: ConflictBuildOptions, rng: Random
    ) -> None:
        self._plausibility = plausibility
        self._target_fractions = {
            component_type: fraction
            for component_type, fraction in _TARGET_FRACTIONS.items()
            if component_type in options.types
        }
        self._max_pairs = options.pairs_per_image
        self._rng = rng
        # On a small dataset the balance limits the yield, so the tolerance grows with the request.
        self._balancer = TermBalancer(tolerance=min(2 + self._max_pairs // 6, 4))
        self._type_counts: Counter[ComponentType] = Counter()

    def plan_pairs(self, facts: SceneFacts, template_split: SplitName) -> list[PairPlan]:
        """Return up to `pairs_per_image` plans, phrased with the templates of `template_split`."""
        bases = self._collect_base_questions(facts, template_split)
        object_weights = self._plausibility.compute_object_weights(facts)
        plans: list[PairPlan] = []
        while len(plans) < self._max_pairs and (component := self._select_component(bases, plans)):
            base = next(bases[component], None)
            if base is None:
                del bases[component]
                continue
            if component.type is ComponentType.OBJECT:
                weights = object_weights
            else:
                weights = self._plausibility.compute_modifier_weights(component)
            if substitute := self._sample_substitute(base, weights, facts):
                object_weights.pop(substitute, None)
                self._balancer.record_pair(component, substitute)
                self._type_counts[component.type] += 1
                denial = templates.render_denial(base, substitute, template_split, self._rng)
                plans.append(PairPlan(base, substitute, denial))
            elif base.allowed_terms is None:  # no other question would find a substitute either
                del bases[component]
        return plans

    def _collect_base_questions(
        self, facts: SceneFacts, template_split: SplitName
    ) -> dict[Component, Iterator[BaseQuestion]]:
        """Return the questions of each component. Components of annotated questions come first."""
        annotated: dict[Component, dict[str, BaseQuestion]] = defaultdict(dict)
        for base in extract_base_questions(facts):
            annotated[base.component][base.clean_question] = base
        annotated_components, all_components = list(annotated), list(enumerate_components(facts))
        self._rng.shuffle(annotated_components)
        self._rng.shuffle(all_components)
        return {
            component: self._generate_base_questions(
                component, list(annotated[component].values()), facts, template_split
            )
            for component in (*annotated_components, *all_components)
            if component.type in self._target_fractions
            and (
                component.type is not ComponentType.OBJECT
                or is_reliably_annotated(component.term, facts.exhaustive)
            )
        }

    def _generate_base_questions(
        self,
        component: Component,
        annotated: list[BaseQuestion],
        facts: SceneFacts,
        template_split: SplitName,
    ) -> Iterator[BaseQuestion]:
        """Yield the `annotated` questions, then one template question per topic, shuffled."""
        self._rng.shuffle(annotated)
        yield from annotated
        name = component.object_class
        if name in facts.subjects or name in facts.plural_subjects:
            specs = templates.list_question_specs(component, facts)
            self._rng.shuffle(specs)
            one_per_topic = list({spec.topic: spec for spec in specs}.values())
            for spec in self._rng.sample(one_per_topic, len(one_per_topic)):
                yield templates.render_question(component, spec, template_split, self._rng)

    def _select_component(
        self, remaining: Collection[Component], plans: list[PairPlan]
    ) -> Component | None:
        """Return the component least used in `plans`. The type furthest below target wins a tie."""
        used_keys = [_get_diversity_key(plan.base.component) for plan in plans]
        used_types = [plan.base.component.type for plan in plans]
        total_fraction = sum(self._target_fractions.values())
        progress = {
            component_type: self._type_counts[component_type] / fraction
            for component_type, fraction in self._target_fractions.items()
            if used_types.count(component_type)
            < _MAX_QUOTA_RATIO * self._max_pairs * fraction / total_fraction
        }
        eligible = (
            component
            for component in remaining
            if component.type in progress and self._balancer.allows_component(component)
        )
        return min(
            eligible,
            key=lambda component: (
                used_keys.count(_get_diversity_key(component)),
                progress[component.type],
            ),
            default=None,
        )

    def _sample_substitute(
        self, base: BaseQuestion, weights: Mapping[str, float], facts: SceneFacts
    ) -> str | None:
        """Sample terms without replacement until one is balanced and refuted by `facts`."""
        candidates = self._balancer.boost_weights(weights)
        if (allowed := base.allowed_terms) is not None:
            candidates = {term: weight for term, weight in candidates.items() if term in allowed}
        while candidates:
            [term] = self._rng.choices(list(candidates), list(candidates.values()))
            is_balanced = self._balancer.allows_substitute(term, base.component)
            if is_balanced and is_refuted(base.component, term, facts):
                return term
            del candidates[term]
        return None


def _get_diversity_key(component: Component) -> set[str]:
    """Return the component's type and classes. A relation and its inverse have the same key."""
    return {component.type, component.object_class, component.landmark}
