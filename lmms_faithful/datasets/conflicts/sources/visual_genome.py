"""Read and join the Visual Genome files, each an array with one entry per image."""

import marshal
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NotRequired, cast

from pydantic import AliasChoices, Field, with_config
from typing_extensions import TypedDict

from faithful_core.errors import UserError
from lmms_faithful.datasets.conflicts.scenes import (
    AnnotatedQuestion,
    Box,
    Relationship,
    Scene,
    SceneObject,
)
from lmms_faithful.datasets.conflicts.sources.json_stream import RECORD_CONFIG, Id, stream_array

OBJECTS_FILE = "objects.json"
_COMPANION_FILES = (
    "attributes.json",
    "relationships.json",
    "question_answers.json",
    "image_data.json",
)


class _Object(TypedDict):
    object_id: str
    x: float
    y: float
    w: float
    h: float
    name: NotRequired[str]
    names: NotRequired[list[str]]
    synsets: NotRequired[list[str]]
    attributes: NotRequired[list[str] | None]
    merged_object_ids: NotRequired[list[str]]


class _Relationship(TypedDict):
    predicate: str
    subject: _Object
    object: _Object


class _Question(TypedDict):
    question: str
    answer: str


@with_config(RECORD_CONFIG)
class _Entry(TypedDict):
    """One image's entry. Each file has a subset of these keys."""

    image_id: Annotated[Id, Field(validation_alias=AliasChoices("image_id", "id"))]
    objects: NotRequired[list[_Object]]
    attributes: NotRequired[list[_Object]]
    relationships: NotRequired[list[_Relationship]]
    qas: NotRequired[list[_Question]]
    width: NotRequired[float]
    height: NotRequired[float]


class _CompanionReader:
    """Looks up entries by image id. It buffers nothing if the files have the same order."""

    def __init__(self, path: Path) -> None:
        self._entries = stream_array(path, _Entry)
        self._buffer: dict[str, bytes] = {}  # marshalled, which takes far less memory than dicts

    def pop_entry(self, image_id: str) -> _Entry:
        """Return the entry of `image_id`, which is empty if the file has none."""
        if image_id in self._buffer:
            return cast(_Entry, marshal.loads(self._buffer.pop(image_id)))
        for entry in self._entries:
            if entry["image_id"] == image_id:
                return entry
            self._buffer[entry["image_id"]] = marshal.dumps(cast(Any, entry))
        return {"image_id": image_id}


def find_files(path: Path) -> list[Path]:
    """Return the objects file and the existing companion files, given the path of any of them."""
    objects_path = path.with_name(OBJECTS_FILE) if path.name in _COMPANION_FILES else path
    return [objects_path, *filter(Path.is_file, map(path.with_name, _COMPANION_FILES))]


def read_scenes(paths: Sequence[Path]) -> Iterator[Scene]:
    """Yield a scene for each entry of the objects file. `paths` is the result of `find_files`."""
    objects_path, *companion_paths = paths
    readers = [_CompanionReader(path) for path in companion_paths]
    for number, entry in enumerate(stream_array(objects_path, _Entry), 1):
        if "objects" not in entry:
            raise UserError(f"{objects_path}, entry {number}: the key `objects` is missing.")
        for reader in readers:
            entry.update(reader.pop_entry(entry["image_id"]))
        yield _build_scene(entry)


def _build_scene(entry: _Entry) -> Scene:
    objects: list[SceneObject] = []
    objects_by_id: dict[str, SceneObject] = {}
    tags: set[str] = set()

    def resolve_object(record: _Object) -> SceneObject:
        """Find or create the object. Its id may have been merged, or occur in only one file."""
        names = record.get("names") or [record.get("name", "")]
        instance = objects_by_id.get(record["object_id"])
        if instance is None:
            box = Box(record["x"], record["y"], record["w"], record["h"])
            instance = SceneObject(names[0], box, attributes=[])
            objects.append(instance)
            for object_id in (record["object_id"], *record.get("merged_object_ids", ())):
                objects_by_id[object_id] = instance
            tags.update(record.get("synsets", ()))
        if len(names) > 1 or names[0] != instance.name:
            tags.update(names)
        return instance

    for record in (*entry["objects"], *entry.get("attributes", ())):
        resolve_object(record).attributes.extend(record.get("attributes") or ())
    relationships = [
        Relationship(
            resolve_object(record["subject"]), record["predicate"], resolve_object(record["object"])
        )
        for record in entry.get("relationships", ())
    ]
    questions = [AnnotatedQuestion(qa["question"], qa["answer"]) for qa in entry.get("qas", ())]
    width, height = entry.get("width"), entry.get("height")
    size = (width, height) if width and height else None
    image_id = entry["image_id"]
    return Scene(image_id, image_id, size, objects, relationships, questions, tags=sorted(tags))
