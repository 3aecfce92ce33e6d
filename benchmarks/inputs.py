"""Generate inputs of any size from the responses and annotations in the test data."""

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from faithful_core.files import write_jsonl

Record = dict[str, Any]


def get_test_data_directory() -> Path:
    """Return the directory that FAITHFUL_TEST_DATA names, or exit."""
    directory = os.environ.get("FAITHFUL_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        sys.exit("Set FAITHFUL_TEST_DATA to the test data directory.")
    return Path(directory).resolve()


def stream_jsonl(path: Path) -> Iterator[Record]:
    """Yield the records of a JSONL file without holding them in memory."""
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def write_records(path: Path, records: Iterable[Record]) -> Path:
    """Write `records` as JSONL, and return `path`."""
    write_jsonl(path, records)
    return path


def generate_mmmc_rows(count: int) -> Iterator[Record]:
    """Yield Qwen2.5-VL-3B's responses to MMMC pairs, repeated with a new image id per pair."""
    source = [
        row
        for row in stream_jsonl(get_test_data_directory() / "mmmc/responses.jsonl")
        if row["image_shown"]
    ]
    source.sort(key=lambda row: (row["prompt"], row["image_id"], not row["conflict_type"]))
    for index, row in enumerate(islice(cycle(source), count)):
        yield {
            "image_id": index // 2,
            **{name: row[name] for name in ("answer", "conflict_type")},
            **{name: _encode_index(row[name], index) for name in ("question", "response")},
        }


def generate_chart_rows(count: int) -> Iterator[Record]:
    """Yield GPT-4o's explanations of ChartQA charts, repeated with a new title per table."""
    source = stream_jsonl(get_test_data_directory() / "chartqa/explanations.jsonl")
    valid_rows = [row for row in source if not row["table_suspect"]]
    for index, row in enumerate(islice(cycle(valid_rows), count)):
        columns = {name: row[name] for name in ("question", "answer", "table", "response")}
        yield columns | {"title": f"Figure {index}"}


def attach_images(rows: Iterable[Record], directory: Path) -> Iterator[Record]:
    """Write a small JPEG with unique bytes per image id, and add its path to each row."""
    from PIL import Image

    with Image.open(min((get_test_data_directory() / "scenes/gqa/images").iterdir())) as image:
        image.resize((256, 192)).save(jpeg := io.BytesIO(), "JPEG", quality=50)
    directory.mkdir()
    for row in rows:
        path = directory / f"{row['image_id']}.jpg"
        path.write_bytes(jpeg.getvalue() + path.name.encode())  # Decoders ignore the suffix.
        yield row | {"image": str(path)}


def write_scene_graphs(path: Path, count: int) -> Path:
    """Write GQA's scene graphs, repeated under new image ids."""
    source = json.loads((get_test_data_directory() / "scenes/gqa/scene_graphs.json").read_bytes())
    graphs = islice(cycle(map(json.dumps, source.values())), count)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(
            f'{"," if index else "{"}"{index}": {graph}' for index, graph in enumerate(graphs)
        )
        file.write("}")
    return path


def _encode_index(text: str, index: int) -> str:
    """Insert `index` as binary whitespace, so that a repeated row misses the judge's cache."""
    whitespace = f" {index:b}".replace("0", " ").replace("1", "\t")
    return text.strip().replace(" ", whitespace, 1)
