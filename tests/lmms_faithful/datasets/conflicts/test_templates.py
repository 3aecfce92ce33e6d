from lmms_faithful.datasets.conflicts import templates, vocabulary
from lmms_faithful.datasets.conflicts.components import (
    Component,
    ComponentType,
)
from lmms_faithful.datasets.conflicts.scenes import Box
from tests.support.scenes import RIGHT_BOX, make_facts, make_object


def test_question_specs_derive_positions_from_boxes():
    facts = make_facts(
        make_object("cat", box=Box(0, 300, 80, 80)), make_object("bus", box=Box(200, 90, 290, 300))
    )
    answers = {
        spec.topic: spec.value
        for spec in templates.list_question_specs(Component(ComponentType.OBJECT, "cat"), facts)
    }
    assert answers == {
        "side": "left",
        "height": "bottom",
        "centre": "edge",
        "extent": "small",
        "size": "bus",
        "beside": "to the left of",
    }


def test_question_specs_exclude_topics_that_the_component_answers():
    facts = make_facts(make_object("cat", "white"), make_object("dog", box=RIGHT_BOX))
    color = Component(ComponentType.ATTRIBUTE, "white", "cat")
    topics = {spec.topic for spec in templates.list_question_specs(color, facts)}
    assert topics == {"side", "beside"}
    side = Component(ComponentType.RELATION, "to the left of", "cat", "dog")
    assert {spec.topic for spec in templates.list_question_specs(side, facts)} == {"color"}


def test_train_and_test_templates_are_disjoint():
    tables = vocabulary.load_table("templates")
    del tables["premise_check"]  # only training rows have a premise check
    assert all(table["train"] and table["test"] for table in tables.values())
    train, test = (
        {template for table in tables.values() for template in table[split]}
        for split in ("train", "test")
    )
    assert train.isdisjoint(test)
