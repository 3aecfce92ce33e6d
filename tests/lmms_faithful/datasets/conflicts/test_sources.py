import json

import pytest

from faithful_core.errors import UserError
from lmms_faithful.datasets.conflicts.sources import open_source

BOX = {"x": 1, "y": 2, "w": 3, "h": 4}
IMAGE = {"id": 7, "file_name": "a.jpg", "width": 10, "height": 10}
CATEGORIES = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
INSTANCE = {"image_id": "7", "category_id": 1, "bbox": [1, 2, 3, 4]}


def write_json_files(directory, **files):
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (directory / f"{name}.json").write_text(text, encoding="utf-8-sig")


def test_visual_genome_joins_files_in_any_order_and_by_merged_ids(tmp_path):
    cat = {"object_id": 1, "names": ["cat"], "merged_object_ids": [5], **BOX}
    relationship = {
        "predicate": "ON",
        "subject": {"object_id": 5, "name": "cat", **BOX},
        "object": {"object_id": 9, "names": ["bed"], **BOX},
    }
    described = {"object_id": 5, "names": ["cat"], "attributes": ["grey"], **BOX}
    write_json_files(
        tmp_path,
        objects=[{"image_id": 2, "objects": []}, {"image_id": 1, "objects": [cat]}],
        attributes=[{"image_id": 1, "attributes": [described]}],
        relationships=[{"image_id": 1, "relationships": [relationship]}, {"image_id": 2}],
        question_answers=[{"id": 1, "qas": [{"question": "How many?", "answer": 2}]}],
    )
    for path in (tmp_path, tmp_path / "objects.json", tmp_path / "relationships.json"):
        empty, scene = open_source(path).scenes
        assert not empty.objects
        assert [(item.name, item.attributes) for item in scene.objects] == [
            ("cat", ["grey"]),
            ("bed", []),
        ]
        assert scene.relationships == [(scene.objects[0], "ON", scene.objects[1])]
        assert scene.questions == [("How many?", "2")]


def test_coco_reads_captions_and_keeps_only_used_categories(tmp_path):
    write_json_files(
        tmp_path,
        instances_a={
            "info": {},
            "annotations": [INSTANCE],
            "images": [IMAGE],
            "categories": CATEGORIES,
        },
        captions_a={"annotations": [{"image_id": 7, "caption": "A dog."}]},
    )
    (scene,) = open_source(tmp_path / "instances_a.json").scenes
    assert (scene.objects[0].box, scene.captions) == ((1, 2, 3, 4), ["A dog."])
    assert scene.categories == {"dog"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not one complete JSON document"),
        ('[{"image_id": 1, "objects": []}, {"ima', "not one complete JSON document"),
        ({"a": 1}, "has an unknown format"),
        ([{"question": "Why?"}], "entry 1: `image_id`: Field required"),
        ({"images": [IMAGE]}, "has no `categories`"),
        (
            {"categories": CATEGORIES, "annotations": [INSTANCE | {"category_id": 3}]},
            "entry 1: category_id 3 is not in `categories`",
        ),
        ({"5": {"width": 9, "height": 9, "objects": {"1": BOX}}}, "image 5: `objects.1.name`"),
    ],
)
def test_open_source_reports_file_and_cause(tmp_path, content, message):
    write_json_files(tmp_path, invalid=content)
    with pytest.raises(UserError, match=f"invalid.json.*{message}"):
        list(open_source(tmp_path / "invalid.json").scenes)
