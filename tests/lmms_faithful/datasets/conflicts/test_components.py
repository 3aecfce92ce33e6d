import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmms_faithful.datasets.conflicts.components import (
    Component,
    ComponentType,
    enumerate_components,
    extract_base_questions,
    is_refuted,
)
from lmms_faithful.datasets.conflicts.scenes import AnnotatedQuestion, Box, Relationship
from tests.support.scenes import RIGHT_BOX, make_facts, make_object

DOG = Component(ComponentType.OBJECT, "dog")
COCO_CATEGORIES = frozenset(
    {"person", "dog", "cat", "car", "truck", "bottle", "sink", "toilet", "forklift"}
)


@pytest.mark.parametrize(
    ("annotated", "substitute", "expected"),
    [
        ("sofa", "couch", False),
        ("couch", "sofas", False),
        ("Kittens", "cat", False),
        ("animal", "horse", False),
        ("horse", "animal", False),
        ("toilet tank", "toilet", False),
        ("stove", "oven", False),
        ("faucet", "sink", False),
        ("xylophones", "xylophone", False),
        ("horse", "bottle", False),
        ("horse", "car", False),
        ("horse", "couch", True),
        ("hot dog", "dog", True),
        ("horse", "xylophone", True),
    ],
)
def test_is_refuted_requires_that_no_annotation_can_denote_the_object(
    annotated, substitute, expected
):
    assert is_refuted(DOG, substitute, make_facts(make_object(annotated))) == expected


@pytest.mark.parametrize(
    ("substitute", "expected"),
    [("man", False), ("cat", False), ("horse", False), ("car", True), ("forklift", True)],
)
def test_is_refuted_uses_coco_categories_and_captions(substitute, expected):
    facts = make_facts(
        make_object("person"), captions=["A kitten sleeps."], categories=COCO_CATEGORIES
    )
    assert is_refuted(DOG, substitute, facts) == expected


def test_is_refuted_is_false_for_object_in_annotated_answer():
    assert not is_refuted(
        DOG, "cat", make_facts(questions=[AnnotatedQuestion("Who sleeps?", "A cat.")])
    )


@pytest.mark.parametrize(
    ("substitute", "expected"),
    [("gray", False), ("grey", False), ("silver", False), ("wooden", False), ("red", True)],
)
def test_is_refuted_requires_dissimilar_color(substitute, expected):
    facts = make_facts(make_object("cat", "Grey"))
    assert (
        is_refuted(Component(ComponentType.ATTRIBUTE, "gray", "cat"), substitute, facts) == expected
    )


def test_is_refuted_accepts_opposite_relation_unless_both_are_annotated():
    cat, bed = make_object("cat"), make_object("bed")
    on, relation = (
        Relationship(cat, "lying ON", bed),
        Component(ComponentType.RELATION, "on", "cat", "bed"),
    )
    assert is_refuted(relation, "beneath", make_facts(cat, bed, relationships=[on]))
    assert not is_refuted(relation, "near", make_facts(cat, bed, relationships=[on]))
    both = make_facts(cat, bed, relationships=[on, Relationship(cat, "under", bed)])
    assert not is_refuted(relation, "under", both)


@pytest.mark.parametrize(
    "objects",
    [
        [make_object("cat", "white"), make_object("kitten", box=RIGHT_BOX)],
        [make_object("cat", "white"), make_object("animal", box=RIGHT_BOX)],
        [make_object("cats", "white")],
        [make_object("toy cat", "white")],
        [make_object("cat", "white", box=Box(0, 0, 9, 9))],
        [make_object("cat", "white", box=Box(0, 0, 0, 0))],
    ],
)
def test_enumerate_components_skips_ambiguous_and_non_salient_objects(objects):
    assert not list(enumerate_components(make_facts(*objects)))


def mask_key_components(question, answer="Yes it is."):
    cat, couch = make_object("cat", "grey"), make_object("couch", box=RIGHT_BOX)
    relationships, questions = (
        [Relationship(cat, "on", couch)],
        [AnnotatedQuestion(question, answer)],
    )
    bases = extract_base_questions(
        make_facts(cat, couch, relationships=relationships, questions=questions)
    )
    return {base.format_question("X") for base in bases}


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Where is the Kitten?", {"Where is the X?"}),
        ("How many cats are there?", {"How many Xs are there?"}),
        ("Where is the grey cat?", {"Where is the X cat?"}),
        (
            "Why is the cat on the sofa?",
            {"Why is the X on the sofa?", "Why is the cat X the sofa?", "Why is the cat on the X?"},
        ),
        ("Is the cat asleep?", set()),
        ("Where is the cat food?", set()),
        ("What color is the cat's tail?", set()),
        ("Where is the dog?", set()),
    ],
)
def test_extract_base_questions_finds_key_components(question, expected):
    assert mask_key_components(question) == expected


def test_extract_base_questions_skips_negative_answer():
    assert not mask_key_components("How many cats are awake?", "None.")


@given(st.lists(st.sampled_from([*"?',-(\\ ", "the", "cat", "grey", "on", "sofa", "many", "İ"])))
def test_extract_base_questions_handles_arbitrary_text(parts):
    assert all("X" in masked for masked in mask_key_components(f"What {' '.join(parts)}?"))
