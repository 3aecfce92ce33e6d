"""Factories for small scenes and annotation files."""

import json
from random import Random

from PIL import Image

from lmms_faithful.datasets.conflicts.facts import extract_facts
from lmms_faithful.datasets.conflicts.scenes import Box, Scene, SceneObject

LEFT_BOX, RIGHT_BOX = Box(10, 100, 150, 150), Box(330, 100, 150, 150)


def make_object(name, *attributes, box=LEFT_BOX):
    return SceneObject(name, box, list(attributes))


def make_facts(*objects, **scene_fields):
    return extract_facts(Scene("1", "1", (500, 400), objects, **scene_fields))


def write_gqa_files(directory, images=12, shade=0):
    """Write scene graphs of two colored objects each, and return their file and image directory."""
    rng, graphs = Random(0), {}
    (directory / "photos").mkdir(parents=True)
    for index in range(images):
        names = rng.sample(["dog", "cat", "sofa", "laptop", "suitcase"], 2)
        objects = {
            name: dict(zip("xywh", box, strict=True), name=name)
            | {"attributes": [rng.choice(["white", "black", "brown"])]}
            for name, box in zip(names, (LEFT_BOX, RIGHT_BOX), strict=True)
        }
        graphs[str(index)] = {"width": 500, "height": 400, "objects": objects}
        image = Image.new("RGB", (5, 4), (16 * index % 256, shade, 0))
        image.save(directory / "photos" / f"{index}.jpg")
    (directory / "graphs.json").write_text(json.dumps(graphs))
    return directory / "graphs.json", directory / "photos"


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
