from collections import Counter
from pathlib import Path

import datasets
import pytest
from PIL import Image

from faithful_core.errors import UserError
from faithful_core.files import write_jsonl
from faithful_core.images import open_image
from lmms_eval_tasks.data.row import check_images
from lmms_eval_tasks.mmmc.rows import find_pair_indices
from lmms_eval_tasks.registry import find_task

ROWS = [
    {"image_id": 1, "question": "Which dog?", "answer": "No dog.", "conflict_type": "object"},
    {"image_id": 1, "question": "Which cat?", "answer": "Tabby.", "conflict_type": None},
]
IMAGE = Image.new("RGB", (4, 4), "red")


def make_dataset():
    return datasets.Dataset.from_list([{**row, "image": IMAGE} for row in ROWS])


def save_hub_layout(directory):
    datasets.DatasetDict(test=make_dataset(), train=make_dataset()).save_to_disk(
        directory, num_shards={"test": 2, "train": 1}
    )
    next(directory.glob("train/*.arrow")).write_text("evaluation must not read this")
    return directory


def save_single_split(directory):
    make_dataset().save_to_disk(directory)
    return directory


def save_parquet(directory):
    make_dataset().to_parquet(directory / "rows.parquet")
    return directory / "rows.parquet"


def save_jsonl(directory):
    IMAGE.save(directory / "a.png")
    write_jsonl(directory / "test.jsonl", [{**row, "image": "a.png"} for row in ROWS])
    return directory


@pytest.mark.parametrize("save", [save_hub_layout, save_single_split, save_parquet, save_jsonl])
def test_load_rows_reads_every_layout(tmp_path, monkeypatch, save):
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(save(tmp_path)))
    rows = find_task("mmmc").load_rows("test").rows
    assert [open_image(row.pop("image")).getpixel((0, 0)) for row in rows] == [(255, 0, 0)] * 2
    assert rows == ROWS
    assert len(find_task("mmmc_conflict").load_rows("test").rows) == 1


def test_load_rows_lists_expected_files_for_missing_split(tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(tmp_path))
    with pytest.raises(UserError, match=r"no test split.*test\.jsonl"):
        find_task("mmmc").load_rows("test")


def test_render_prompt_treats_question_as_text():
    prompt = find_task("mmmc_pe").render_prompt({"question": "<b>{{ 1 }}?"})
    assert prompt.endswith("and answer the question: <b>{{ 1 }}?")


def test_sample_has_24_pairs_and_disjoint_images():
    test, train = (find_task("mmmc_sample").load_rows(name).rows for name in ("test", "train"))
    check_images(test + train)
    assert list(find_pair_indices(test)) == [(row, row + 1) for row in range(0, 48, 2)]
    type_counts = Counter(row["conflict_type"] for row in test)
    assert type_counts == {"object": 12, "attribute": 6, "relation": 6, None: 24}
    image_names = [{Path(row["image"]).name for row in rows} for rows in (test, train)]
    assert image_names[0].isdisjoint(image_names[1])
