"""Read COCO instances, and the captions file in the same directory."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NotRequired

from pydantic import PositiveFloat, with_config
from typing_extensions import TypedDict

from faithful_core.errors import UserError
from lmms_faithful.datasets.conflicts.scenes import Box, Scene, SceneObject
from lmms_faithful.datasets.conflicts.sources.json_stream import RECORD_CONFIG, Id, stream_array


@with_config(RECORD_CONFIG)
class _Category(TypedDict):
    id: Id
    name: str


@with_config(RECORD_CONFIG)
class _Image(TypedDict):
    id: Id
    file_name: str
    width: PositiveFloat
    height: PositiveFloat


@with_config(RECORD_CONFIG)
class _Instance(TypedDict):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    area: NotRequired[float | None]
    iscrowd: NotRequired[bool]


class _Caption(TypedDict):
    image_id: Id
    caption: str


def find_files(instances_path: Path) -> list[Path]:
    """Return `instances_path`, followed by its captions file if that exists."""
    captions_path = instances_path.with_name(instances_path.name.replace("instances", "captions"))
    has_captions = captions_path != instances_path and captions_path.is_file()
    return [instances_path, captions_path] if has_captions else [instances_path]


def read_scenes(path: Path, captions_path: Path | None = None) -> Iterator[Scene]:
    """Yield a scene for each entry of `images` in the instances file at `path`."""
    category_names = {
        category["id"]: category["name"] for category in stream_array(path, _Category, "categories")
    }
    if not category_names:
        raise UserError(f"{path} has no `categories`. Pass a COCO instances file.")
    objects: dict[str, list[SceneObject]] = defaultdict(list)
    for number, instance in enumerate(stream_array(path, _Instance, "annotations"), 1):
        if (category_id := instance["category_id"]) not in category_names:
            raise UserError(
                f"{path}, annotations entry {number}: category_id {category_id} is not in "
                "`categories`."
            )
        objects[instance["image_id"]].append(
            SceneObject(
                category_names[category_id],
                Box(*instance["bbox"]),
                attributes=[],
                area=instance.get("area"),
                is_crowd=instance.get("iscrowd", False),
            )
        )
    captions: dict[str, list[str]] = defaultdict(list)
    if captions_path:
        for caption in stream_array(captions_path, _Caption, "annotations"):
            captions[caption["image_id"]].append(caption["caption"])
    # A category without any box may not have been annotated at all, so it is not exhaustive.
    categories = frozenset(instance.name for instance in chain.from_iterable(objects.values()))
    for image in stream_array(path, _Image, "images"):
        yield Scene(
            image["id"],
            image["file_name"],
            (image["width"], image["height"]),
            objects[image["id"]],
            captions=captions[image["id"]],
            categories=categories,
        )
