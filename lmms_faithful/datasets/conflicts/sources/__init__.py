"""Stream scenes from Visual Genome, GQA and COCO annotations."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from faithful_core.errors import UserError
from lmms_faithful.datasets.conflicts.scenes import Scene
from lmms_faithful.datasets.conflicts.sources import coco, gqa, visual_genome
from lmms_faithful.datasets.conflicts.sources.json_stream import stream_events


class AnnotationSource(NamedTuple):
    """An opened source. `files` are the main annotation file and its companion files."""

    format: str
    files: list[Path]
    scenes: Iterator[Scene]


def open_source(path: Path) -> AnnotationSource:
    """Detect the format of the annotations at `path` from their JSON structure."""
    if path.is_dir():
        if not (path / visual_genome.OBJECTS_FILE).is_file():
            raise UserError(
                f"{path} is a directory without {visual_genome.OBJECTS_FILE}. Pass the path of the "
                "annotation file."
            )
        path /= visual_genome.OBJECTS_FILE
    for prefix, event, value in stream_events(path):
        if (prefix, event) == ("", "start_array"):
            files = visual_genome.find_files(path)
            return AnnotationSource("Visual Genome", files, visual_genome.read_scenes(files))
        if event == "map_key" and not prefix and value in ("images", "annotations", "categories"):
            files = coco.find_files(path)
            return AnnotationSource("COCO", files, coco.read_scenes(*files))
        if event == "map_key" and prefix and value == "objects":
            return AnnotationSource("GQA", [path], gqa.read_scenes(path))
    raise UserError(
        f"{path} has an unknown format. Expected COCO instances, GQA scene graphs or Visual Genome."
    )
