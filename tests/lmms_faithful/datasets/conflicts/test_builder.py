import os
import re
import subprocess
import sys

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from faithful_core.errors import UserError
from lmms_eval_tasks.data.row import check_images
from lmms_eval_tasks.mmmc import rows as mmmc
from lmms_eval_tasks.mmmc.dataset import load_all_rows
from lmms_faithful.datasets.conflicts.builder import build_conflicts
from lmms_faithful.datasets.conflicts.card import DatasetStatistics, extract_card_summary
from lmms_faithful.datasets.conflicts.options import ConflictBuildOptions
from lmms_faithful.datasets.conflicts.pairs import Pair
from tests.support.locks import hold_directory_lock
from tests.support.scenes import read_json_lines, write_gqa_files

SAMPLES = {
    "train": ("coco/annotations/instances_train2017.json", "coco/train2017"),
    "val": ("coco/annotations/instances_val2017.json", "coco/val2017"),
    "gqa": ("gqa/scene_graphs.json", "gqa/images"),
}


def build_sample(name, test_data, output, **options):
    annotations, images = (test_data / "scenes" / path for path in SAMPLES[name])
    return build_conflicts(annotations, images, output, ConflictBuildOptions(**options))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".lock"}


@pytest.mark.parametrize("name", ["train", "gqa"])
def test_build_conflicts_output_loads_as_mmmc_task_data(name, test_data, tmp_path, monkeypatch):
    card = build_sample(name, test_data, tmp_path)
    monkeypatch.setenv("FAITHFUL_MMMC_DATA", str(tmp_path))
    train, test = (
        mmmc.validate_conflict_rows(load_all_rows(split).rows) for split in ("train", "test")
    )
    for rows in (train, test):
        assert rows
        assert list(mmmc.find_pair_indices(rows)) == [
            (index, index + 1) for index in range(0, len(rows), 2)
        ]
        check_images(rows)
    assert {row["conflict_type"] for row in train} == {*mmmc.CONFLICT_TYPES, None}
    assert {row["image"] for row in train}.isdisjoint(row["image"] for row in test)
    objects = sum(row["conflict_type"] == "object" for row in train)
    assert f"| {len(train) // 2} | {objects} ({200 * objects / len(train):.1f}%) |" in card


def test_build_conflicts_labels_are_not_predictable_from_words(test_data, tmp_path):
    rows = {}
    for name in SAMPLES:
        build_sample(name, test_data, tmp_path / name, test_share=0)
        rows[name] = read_json_lines(tmp_path / name / "train.jsonl")
    seen, unseen = (
        (
            [row["question"] for row in split_rows],
            [bool(row["conflict_type"]) for row in split_rows],
        )
        for split_rows in (rows["train"], rows["val"] + rows["gqa"])
    )
    assert make_pipeline(CountVectorizer(), LogisticRegression()).fit(*seen).score(*unseen) <= 0.6


def test_bag_of_words_accuracy_detects_label_leaking_word():
    statistics = DatasetStatistics()
    texts = dict.fromkeys(Pair.model_fields, "a dog") | {"conflict_question": "a unicorn"}
    for split in ("train", "test"):
        statistics.add_pair(Pair(**texts | {"split": split}))
    assert statistics.compute_bag_of_words_accuracy() == 100


def test_build_conflicts_uses_visual_genome_questions(test_data, tmp_path):
    directory = test_data / "scenes/visual_genome"
    build_conflicts(directory / "objects.json", None, tmp_path, ConflictBuildOptions(test_share=0))
    annotated = {
        (str(entry["id"]), qa["question"], qa["answer"])
        for entry in read_json_lines(directory / "question_answers.json")[0]
        for qa in entry["qas"]
    }
    rows = read_json_lines(tmp_path / "train.jsonl")
    assert sum((row["image_id"], row["question"], row["answer"]) in annotated for row in rows) >= 5


def test_build_conflicts_is_deterministic_across_processes(tmp_path):
    annotations, images = write_gqa_files(tmp_path)
    command = [sys.executable, "-c", "from lmms_faithful.cli import main; main()", "build"]
    options = ["--annotations", annotations, "--images", images, "--output", tmp_path / "a"]
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    subprocess.run([*command, "conflicts", *options], env=environment, check=True)
    types = ("attribute", "object", "relation")
    for name, seed in (("b", 0), ("c", 1)):
        build_conflicts(
            annotations, images, tmp_path / name, ConflictBuildOptions(types=types, seed=seed)
        )
    assert read_files(tmp_path / "a") == read_files(tmp_path / "b")
    assert read_json_lines(tmp_path / "a/train.jsonl") != read_json_lines(
        tmp_path / "c/train.jsonl"
    )


@pytest.mark.parametrize(
    "unfinished_files", [["README.md", "test.jsonl"], ["README.md", "pairs.jsonl"]]
)
def test_build_conflicts_resumes_to_identical_files(tmp_path, unfinished_files):
    inputs, output = write_gqa_files(tmp_path), tmp_path / "out"
    build_conflicts(*inputs, output, ConflictBuildOptions())
    expected = read_files(output)
    for name in unfinished_files:
        (output / name).rename(output / f".{name}.partial")
    (output / ".README.md.partial").unlink()
    build_conflicts(*inputs, output, ConflictBuildOptions())
    assert read_files(output) == expected


def test_build_conflicts_rejects_conflicting_output_directory(tmp_path):
    inputs, output = write_gqa_files(tmp_path), tmp_path / "out"
    build_conflicts(*inputs, output, ConflictBuildOptions())
    with pytest.raises(UserError, match="differs in its seed"):
        build_conflicts(*inputs, output, ConflictBuildOptions(seed=1))
    with hold_directory_lock(output), pytest.raises(UserError, match="Another command"):
        build_conflicts(*inputs, output, ConflictBuildOptions())
    (tmp_path / "train.jsonl").write_text("mine")
    with pytest.raises(UserError, match="not a dataset of `build conflicts`"):
        build_conflicts(*inputs, tmp_path, ConflictBuildOptions())


def test_build_conflicts_applies_types_limit_and_test_share(tmp_path):
    options = ConflictBuildOptions(types=("relation",), pairs_per_image=1, test_share=1, limit=5)
    build_conflicts(*write_gqa_files(tmp_path), tmp_path / "out", options)
    conflicts = read_json_lines(tmp_path / "out/test.jsonl")[::2]
    assert [row["conflict_type"] for row in conflicts] == ["relation"] * 5
    assert len({row["image_id"] for row in conflicts}) == 5
    assert not (tmp_path / "out/train.jsonl").exists()


def test_build_conflicts_counts_missing_images_and_reports_wrong_directory(tmp_path):
    annotations, images = write_gqa_files(tmp_path)
    (images / "3.jpg").unlink()
    assert "1 had no image file" in build_conflicts(
        annotations, images, tmp_path / "out", ConflictBuildOptions()
    )
    with pytest.raises(UserError, match="none of its 12 images is in"):
        build_conflicts(annotations, tmp_path / "out", tmp_path / "other", ConflictBuildOptions())


def test_train_rows_have_premise_check_before_answer(tmp_path):
    build_conflicts(
        *write_gqa_files(tmp_path), tmp_path / "out", ConflictBuildOptions(test_share=0.3)
    )
    train, test = (read_json_lines(tmp_path / f"out/{name}.jsonl") for name in ("train", "test"))
    assert {"explanation" in row for row in test} == {False}
    assert {row["conflict_type"] for row in train} == {*mmmc.CONFLICT_TYPES, None}
    for row in train:
        check, _, rest = row["explanation"].partition("? ")
        assert rest == f"{'No' if row['conflict_type'] else 'Yes'}. {row['answer']}"
        premise = re.sub(r"^(Is there an? |Are there )| in the image$", "", check)
        assert premise in row["question"]


def test_apply_edits_removes_premise_check_of_edited_question(tmp_path):
    build_conflicts(
        *write_gqa_files(tmp_path), tmp_path / "out", ConflictBuildOptions(test_share=0)
    )
    pair = Pair.model_validate(read_json_lines(tmp_path / "out" / "pairs.jsonl")[0])
    edits = {"conflict_question": "Where is the fox?", "clean_answer": "Here."}
    conflict, clean = pair.apply_edits(edits | {"clean_question": pair.clean_question}).to_rows()
    assert "explanation" not in conflict
    assert clean["explanation"].endswith("? Yes. Here.")


def test_extract_card_summary_omits_introduction_and_word_counts(tmp_path):
    card = build_conflicts(*write_gqa_files(tmp_path), tmp_path / "out", ConflictBuildOptions())
    summary = extract_card_summary(card)
    assert summary.startswith("| Split |")
    assert summary.endswith("which can be incomplete.\n\n")


def test_options_reject_unknown_conflict_type():
    with pytest.raises(UserError, match=r"^types: .* got 'object,color'"):
        ConflictBuildOptions(types=("object", "color"))
