import pytest

from lmms_faithful.datasets.conflicts.components import (
    Component,
    ComponentType,
    enumerate_components,
)
from tests.support.scenes import LEFT_BOX, RIGHT_BOX, make_facts, make_object

COCO_CATEGORIES = frozenset({"person", "sink", "toilet"})


def test_extract_facts_merges_attributes_of_duplicate_annotations():
    facts = make_facts(make_object("cat", "white"), make_object("black cat"))
    assert facts.subjects["cat"].attributes == {"white", "black"}
    assert list(enumerate_components(facts)) == [Component(ComponentType.OBJECT, "cat")]


def test_extract_facts_infers_left_and_right_from_separate_boxes():
    apart = make_facts(make_object("cat", box=RIGHT_BOX), make_object("dog", box=LEFT_BOX))
    assert apart.relations == [("cat", "to the right of", "dog"), ("dog", "to the left of", "cat")]
    assert not make_facts(
        make_object("cat"), make_object("dog", box=LEFT_BOX._replace(left=60))
    ).relations
    assert not make_facts(make_object("cat"), make_object("couch", box=RIGHT_BOX)).relations


def test_extract_facts_drops_standing_for_truncated_person():
    for height, attributes in ((250, {"standing"}), (300, set())):
        man = make_object("man", "standing", "white", box=LEFT_BOX._replace(height=height))
        assert make_facts(man).subjects["person"].attributes == attributes


@pytest.mark.parametrize(
    ("caption", "attributes"),
    [
        ("A white toilet next to a green wall.", {"white"}),
        ("A black and white toilet.", {"black", "white"}),
        ("A toilet, and a black toilet seat.", set()),
        ("The walls are green and toilet is clean.", set()),
    ],
)
def test_extract_facts_attaches_caption_color_to_head_noun(caption, attributes):
    facts = make_facts(make_object("toilet"), captions=[caption], categories=COCO_CATEGORIES)
    assert facts.subjects["toilet"].attributes == attributes


def test_extract_facts_requires_two_unanimous_captions_for_room():
    assert make_facts(captions=["A kitchen.", "Small kitchen"]).room == "kitchen"
    assert make_facts(captions=["A kitchen.", "A cook."]).room is None
    assert make_facts(captions=["A kitchen.", "A kitchen.", "A bathroom."]).room is None
