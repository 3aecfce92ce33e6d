"""Read GQA scene graphs: one JSON object that maps each image id to its graph."""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired

from pydantic import PositiveFloat, with_config
from typing_extensions import TypedDict

from faithful_core.errors import UserError
from lmms_faithful.datasets.conflicts.scenes import Box, Relationship, Scene, SceneObject
from lmms_faithful.datasets.conflicts.sources.json_stream import RECORD_CONFIG, stream_mapping


class _Relation(TypedDict):
    name: str
    object: str


class _Object(TypedDict):
    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: NotRequired[list[str] | None]
    relations: NotRequired[list[_Relation] | None]


@with_config(RECORD_CONFIG)
class _Graph(TypedDict):
    width: PositiveFloat
    height: PositiveFloat
    objects: dict[str, _Object]
    location: NotRequired[str | None]


def read_scenes(path: Path) -> Iterator[Scene]:
    """Yield a scene for each graph in the file at `path`."""
    for image_id, graph in stream_mapping(path, _Graph):
        objects = {
            object_id: SceneObject(
                record["name"],
                Box(record["x"], record["y"], record["w"], record["h"]),
                record.get("attributes") or [],
            )
            for object_id, record in graph["objects"].items()
        }
        try:
            relationships = [
                Relationship(objects[object_id], relation["name"], objects[relation["object"]])
                for object_id, record in graph["objects"].items()
                for relation in record.get("relations") or ()
            ]
        except KeyError as error:
            raise UserError(
                f"{path}, image {image_id}: a relation refers to the unknown object id {error}."
            ) from None
        size, tags = (graph["width"], graph["height"]), [graph.get("location") or ""]
        yield Scene(image_id, image_id, size, list(objects.values()), relationships, tags=tags)
