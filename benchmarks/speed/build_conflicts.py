"""Time `build conflicts` on generated annotations of Visual Genome's size and layout.

python -m benchmarks.speed.build_conflicts [--images 108000]
"""

import argparse
import io
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image

from benchmarks.figures import print_measurement
from benchmarks.inputs import stream_jsonl
from benchmarks.processes import FAITHFUL_EXECUTABLE, measure_command
from lmms_faithful.datasets.conflicts.vocabulary import (
    ATTRIBUTE_NAMES,
    OBJECT_GROUPS,
    PREDICATE_NAMES,
)

# Approximately Visual Genome's means per image.
OBJECT_COUNT, RELATIONSHIP_COUNT, QUESTION_COUNT = 35, 21, 16
WIDTH, HEIGHT = 800, 600
LOCATIONS = sorted({location for group in OBJECT_GROUPS.values() for location in group.locations})
OBJECT_NAMES_BY_LOCATION = {
    location: [name for name in OBJECT_GROUPS if location in OBJECT_GROUPS[name].locations]
    for location in LOCATIONS
}
ATTRIBUTES, PREDICATES = [*ATTRIBUTE_NAMES, "tall", "small"], [*PREDICATE_NAMES, "has", "of"]
QUESTION_TEMPLATES = (
    "Where is the {}?",
    "What color is the {}?",
    "Is the {} new?",
    "What is near the {}?",
)


def generate_entries(image_id: int, rng: Random) -> dict[str, dict[str, Any]]:
    """Return one image's entry for each of the five files. Most names are not in the lexicon."""
    known_names = OBJECT_NAMES_BY_LOCATION[rng.choice(LOCATIONS)]
    objects: list[dict[str, Any]] = []
    for index in range(OBJECT_COUNT):
        name = rng.choice(known_names) if index % 4 == 0 else f"part{int(80_000 ** rng.random())}"
        w, h = rng.randint(10, 300), rng.randint(10, 250)
        x, y = rng.randint(0, WIDTH - w), rng.randint(0, HEIGHT - h)
        names = {"names": [name], "synsets": [f"{name.replace(' ', '_')}.n.01"]}
        objects.append(
            {"object_id": image_id * 100 + index, "x": x, "y": y, "w": w, "h": h} | names
        )
    relationships = [
        {"predicate": rng.choice(PREDICATES), "subject": subject, "object": landmark}
        for subject, landmark in (rng.sample(objects, 2) for _ in range(RELATIONSHIP_COUNT))
    ]
    questions = [
        {
            "question": rng.choice(QUESTION_TEMPLATES).format(scene_object["names"][0]),
            "answer": "By the wall.",
        }
        for scene_object in rng.sample(objects, QUESTION_COUNT)
    ]
    objects_with_attributes = [
        scene_object | {"attributes": rng.sample(ATTRIBUTES, rng.randint(0, 2))}
        for scene_object in objects
    ]
    return {
        "objects": {"image_id": image_id, "objects": objects},
        "attributes": {"image_id": image_id, "attributes": objects_with_attributes},
        "relationships": {"image_id": image_id, "relationships": relationships},
        "question_answers": {"id": image_id, "qas": questions},
        "image_data": {"image_id": image_id, "width": WIDTH, "height": HEIGHT},
    }


def write_annotations(directory: Path, image_count: int) -> None:
    """Write the five annotation files and a tiny image file per image."""
    rng, jpeg = Random(0), io.BytesIO()
    Image.new("RGB", (8, 6)).save(jpeg, "JPEG")
    (directory / "images").mkdir()
    with ExitStack() as stack:
        files = {
            name: stack.enter_context((directory / f"{name}.json").open("w"))
            for name in generate_entries(0, rng)
        }
        for image_id in range(1, image_count + 1):
            (directory / "images" / f"{image_id}.jpg").write_bytes(jpeg.getvalue())
            for name, entry in generate_entries(image_id, rng).items():
                files[name].write(("[" if image_id == 1 else ",") + json.dumps(entry))
        for file in files.values():
            file.write("]")


def main() -> None:
    """Print the time and peak memory of one build."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=108_000, help="Number of annotated images.")
    image_count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_annotations(directory, image_count)
        megabytes = sum(path.stat().st_size for path in directory.glob("*.json")) / 1e6
        options = ["--annotations", "objects.json", "--images", "images", "--output", "dataset"]
        usage = measure_command([FAITHFUL_EXECUTABLE, "build", "conflicts", *options], directory)
        row_count = sum(1 for _ in stream_jsonl(directory / "dataset/train.jsonl"))
    print_measurement(
        f"{image_count:,} images, {megabytes:,.0f} MB of annotations",
        f"{usage.seconds:.1f} s, {usage.megabytes:,.0f} MB peak, {row_count:,} training rows",
    )


if __name__ == "__main__":
    main()
