"""Build a dataset of conflict questions, or resume an interrupted build."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from faithful_core.errors import UserError
from faithful_core.files import (
    OutputConflictError,
    acquire_output_directory,
    open_for_atomic_write,
    translate_write_errors,
)
from faithful_core.hashing import hash_file
from judges.settings import LOCAL, read_settings
from lmms_faithful.datasets.conflicts import storage
from lmms_faithful.datasets.conflicts.image_index import ImageIndex
from lmms_faithful.datasets.conflicts.options import TEMPLATE_WRITER, ConflictBuildOptions
from lmms_faithful.datasets.conflicts.pair_generator import BuildStatistics, PairGenerator
from lmms_faithful.datasets.conflicts.sources import AnnotationSource, open_source
from lmms_faithful.datasets.conflicts.storage import (
    CARD_FILE,
    MANIFEST_FILE,
    PAIRS_FILE,
    SPLIT_FILES,
    Manifest,
)
from lmms_faithful.datasets.conflicts.writers import LlmWriter, TemplateWriter, Writer


def build_conflicts(
    annotations: Path, images: Path | None, output: Path, options: ConflictBuildOptions
) -> str:
    """Write a dataset of conflict questions, and return its card.

    Args:
        annotations: COCO instances, GQA scene graphs, or Visual Genome's objects.json.
        images: The directory of the images. With None, rows have no `image`.
        output: The dataset directory. A build with the same settings in it is resumed.
        options: What to build.
    """
    source = open_source(annotations)
    image_index = None if images is None else ImageIndex(images, output)
    writer: Writer = TemplateWriter()
    if options.writer.lower() not in (TEMPLATE_WRITER, LOCAL):
        writer = LlmWriter(options.writer, read_settings())
    settings = _collect_settings(source, image_index, writer, options)
    pairs_path, card_path = output / PAIRS_FILE, output / CARD_FILE
    with (
        acquire_output_directory(
            output, lambda: _find_previous_build(output, settings)
        ) as manifest,
        translate_write_errors(output),
    ):
        if manifest is None or manifest.tally.failed_calls or not pairs_path.exists():
            with (
                tempfile.TemporaryFile(dir=output) as spool,
                open_for_atomic_write(pairs_path) as file,
            ):
                generator = PairGenerator(options, spool)
                generator.add_scenes(source.scenes, image_index)
                for pair in generator.generate_pairs(writer):
                    file.write(f"{pair.model_dump_json()}\n")
                if not file.tell():
                    cause = _explain_empty_build(generator.statistics, images)
                    raise UserError(f"{annotations} produced no pairs: {cause}.")
                decisions = manifest.rulings if manifest else {}
                manifest = Manifest(
                    settings=settings, tally=generator.statistics, rulings=decisions
                )
                pairs_path.unlink(missing_ok=True)  # previous pairs do not match the new manifest
                storage.write_manifest(output, manifest)
        if not card_path.exists():
            storage.write_splits_and_card(output, manifest)
        return card_path.read_text(encoding="utf-8")


def _collect_settings(
    source: AnnotationSource,
    image_index: ImageIndex | None,
    writer: Writer,
    options: ConflictBuildOptions,
) -> dict[str, Any]:
    """Return every input that determines the pairs, as it is after a round trip through JSON."""
    images = None
    if image_index is not None:
        images = {"path": image_index.relative_path, "files": len(image_index)}
    settings = {
        "format": source.format,
        "annotations": {path.name: hash_file(path) for path in source.files},
        "images": images,
        **asdict(options),
        "writer": writer.get_identity(),
    }
    return dict(json.loads(json.dumps(settings)))


def _find_previous_build(output: Path, settings: dict[str, Any]) -> Manifest | None:
    """Return the manifest of a build with equal `settings`, or None if `output` has no dataset."""
    file_names = MANIFEST_FILE, PAIRS_FILE, CARD_FILE, *SPLIT_FILES.values()
    existing = [name for name in file_names if (output / name).exists()]
    if not existing:
        return None
    try:
        manifest = storage.read_manifest(output)
    except UserError:
        raise OutputConflictError(
            f"{existing[0]}, but is not a dataset of `build conflicts`"
        ) from None
    if changed := [name for name in settings if manifest.settings.get(name) != settings[name]]:
        raise OutputConflictError(f"a dataset that differs in its {', '.join(changed)}")
    return manifest


def _explain_empty_build(statistics: BuildStatistics, images: Path | None) -> str:
    if statistics.dropped:
        reasons = (f"{reason} ({count})" for reason, count in statistics.dropped.most_common())
        return f"the writer {'; '.join(reasons)}"
    if statistics.images and statistics.without_photo == statistics.images:
        return f"none of its {statistics.images} images is in {images}. Check --images"
    return (
        f"none of its {statistics.images} images has a salient, unique object of a known class "
        "with a substitute that the annotations refute. See docs/building-data.md"
    )
