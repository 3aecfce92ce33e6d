from random import Random

from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions
from lmms_faithful.datasets.conflicts.planning import PairPlanner
from lmms_faithful.datasets.conflicts.substitutes import PlausibilityModel
from tests.support.scenes import RIGHT_BOX, make_facts, make_object


def test_object_weights_favor_cooccurring_classes():
    plausibility = PlausibilityModel()
    for first, second in [("horse", "dog"), ("bus", "elephant"), ("toilet", "laptop")] * 5:
        plausibility.add_scene(make_facts(make_object(first), make_object(second, box=RIGHT_BOX)))
    weights = plausibility.compute_object_weights(make_facts(make_object("horse")))
    assert weights["dog"] > 10 * weights["elephant"] > 0
    assert "toilet" not in weights


def test_planner_limits_clean_uses_of_a_ubiquitous_class():
    facts, plausibility = make_facts(make_object("dog")), PlausibilityModel()
    plausibility.add_scene(facts)
    planner = PairPlanner(plausibility, ConflictBuildOptions(), Random(0))
    assert sum(len(planner.plan_pairs(facts, "train")) for _ in range(100)) == 2


def test_planner_substitutes_unknown_coco_categories():
    categories, plausibility = frozenset({"Pallet_Jack", "forklift", "boxes"}), PlausibilityModel()
    facts = make_facts(make_object("Pallet_Jack"), categories=categories)
    plausibility.add_scene(facts)
    (plan,) = PairPlanner(plausibility, ConflictBuildOptions(), Random(0)).plan_pairs(
        facts, "train"
    )
    assert (plan.base.component.term, plan.substitute) == ("pallet jack", "forklift")
